"""The sizes past which input is refused. Each lies above real use."""

from typing import NamedTuple

from neotaxa.base.errors import InputError


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, found: int, origin: object, advice: str = "") -> None:
        if found > self.most:
            raise InputError(f"{origin} is past the limit of {self.most:,} {self.what}{advice}")


STAGE_ROWS = Limit(2_000_000, "rows in a stage")
WIDTH = Limit(16_384, "dimensions")
"""The pooled scatter is d x d: a gigabyte at this width."""
CLASSES = Limit(25_000, "classes")
TEXT = Limit(1_000_000, "characters in a text")
FILE = Limit(2_000_000_000, "bytes in a text file or a workbook, once unpacked")
"""A text file is decoded whole."""
