"""What a caller knows in advance about the new classes of a stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from neotaxa.base.checks import whole_number
from neotaxa.base.errors import InputError
from neotaxa.naming.lexicon import Lexicon


@dataclass(frozen=True)
class PriorKnowledge:
    n_new: int | None = None
    names: tuple[str, ...] | None = None
    unknown_share: float | None = None

    @classmethod
    def checked(
        cls,
        n_new: Any,
        names: Any,
        share: Any,
        rows: int,
        lexicon: Lexicon,
        labels: Mapping[str, int],
    ) -> Self:
        if names is not None:
            names = tuple(sorted(lexicon.checked_names(names, labels)))  # Their order may tell.
            if n_new not in (None, len(names)):
                raise InputError(f"n_new is {n_new}, but there are {len(names)} names")
            n_new = len(names)
        if n_new is not None and whole_number(n_new, "n_new") > rows:
            raise InputError(f"n_new is {n_new}, but the stage has only {rows} rows")
        if share is not None and not (isinstance(share, Real) and 0 <= float(share) <= 1):
            raise InputError(f"unknown_share must be a number from 0 to 1, not {share!r}")
        if share == 0 and n_new:
            raise InputError(f"unknown_share is 0, but n_new is {n_new}")
        n_new = 0 if share == 0 else n_new
        return cls(
            None if n_new is None else int(n_new), names, None if share is None else float(share)
        )
