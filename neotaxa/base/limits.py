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
LINE = Limit(100_000_000, "characters in a line")
"""A text file is read a line at a time, so it may have any size."""
UNPACKED = Limit(2_000_000_000, "bytes in a compressed file, once unpacked")
"""A small workbook, zip or gzip file can unpack to any size."""
