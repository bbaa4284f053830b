import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from neotaxa.base.warnings import ignoring


def test_ignoring_holds_for_one_thread_category_and_block():
    with pytest.warns(Warning, match="given") as given, ThreadPoolExecutor(1) as other:  # noqa: PT031
        with ignoring(UserWarning):
            warnings.warn("ignored", stacklevel=1)
            warnings.warn("given: another category", RuntimeWarning, stacklevel=1)
            other.submit(warnings.warn, "given: another thread").result()
        warnings.warn("given: afterwards", stacklevel=1)
    assert len(given) == 3
