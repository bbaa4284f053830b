import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder with cifar100-dinov2s.npz and banking77-minilm.npz."""
    if "NEOTAXA_TEST_DATA" not in os.environ:
        pytest.skip("NEOTAXA_TEST_DATA is not set")
    return Path(os.environ["NEOTAXA_TEST_DATA"])
