"""Passages that many texts share word for word, and that say nothing of their subject.

A passage is known by the hashes of its runs: any six words in a row of one sentence or line, or
the whole of a shorter one. So a footer is recognised even with another name in it.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import compress, groupby
from statistics import median
from typing import NamedTuple

import numpy as np
from more_itertools import flatten
from numpy.typing import NDArray

_PARTS = re.compile(r"(?<=[.!?:\]|;])\s+|(?<=[。!?])|\s+[-\u2013\u2014|]\s+|\n")
_RUN = 6
_LEAST_ROWS = 5
"""Well under the rows that create a class."""
_LONG, _COMMON = 8, 0.03
"""A passage of fewer words must be in this share of the texts, which no usual phrase is."""
_MOST_PASSAGES, _TRIED_ROWS = 64, 24
_MOST_WORDS = 500_000
_RELATED = 0.75
"""In standard deviations of the cosine between two texts."""


class Passage(NamedTuple):
    text: str
    rows: int
    runs: frozenset[str]


class _Part(NamedTuple):
    """A sentence or a line."""

    words: list[str]
    runs: list[str]

    def covered(self, runs: Container[str]) -> list[bool]:
        """For each word, whether one of these has it."""
        found = [each in runs for each in self.runs]
        if not any(found):
            return [False] * len(self.words)
        return [any(found[max(n - _RUN + 1, 0) : n + 1]) for n in range(len(self.words))]


def without(text: str, runs: Container[str]) -> str:
    """The text as it is, if it has none of them or nothing else."""
    parts = _parts(text)
    left = _left(parts, runs)
    is_shorter = len(left) < sum(len(part.words) for part in parts)
    return rest if is_shorter and any(map(str.isalpha, rest := " ".join(left))) else text


def boilerplate(
    texts: Sequence[str], encode: Callable[[list[str]], NDArray[np.float32]]
) -> list[Passage]:
    """A pasted error message is shared too. It stays, since the words around it are about it."""
    distinct = [*dict.fromkeys(texts)]
    step = 1 + sum(each.count(" ") for each in distinct) // _MOST_WORDS
    by_runs = {tuple(flatten(e.runs for e in own)): own for own in map(_parts, distinct[::step])}
    counts = Counter(flatten(map(set, by_runs)))
    common, rows = {run for run, n in counts.items() if n >= _LEAST_ROWS}, [*by_runs.values()]
    if not (found := _candidates(rows, common)):
        return []
    shared = frozenset[str]().union(*(passage.runs for passage, _ in found))
    rests = [_left(parts, shared) for parts in rows]
    usual = median([len(each) for each in rests if each] or [0])
    # Where little else is said, the passage is the text.
    found = [each for each in found if 2 * median(len(rests[n]) for n in each[1]) >= max(usual, 5)]
    if not found:
        return []

    def encoded(numbers: Sequence[int], most: int) -> NDArray[np.float32]:
        some = [" ".join(rests[n]) for n in numbers if rests[n]]
        return encode(some[:: 1 + len(some) // most])

    others = encoded(range(len(rows)), 4 * _TRIED_ROWS)
    cosines = (others @ others.T)[np.triu_indices(len(others), 1)]
    bar = cosines.mean() + _RELATED * cosines.std()
    pairs = zip(found, encode([passage.text for passage, _ in found]), strict=True)
    return [e for (e, own), row in pairs if (encoded(own, _TRIED_ROWS) @ row).mean() < bar]


def _candidates(rows: Sequence[list[_Part]], common: set[str]) -> list[tuple[Passage, list[int]]]:
    """Each with the rows that have it, those that fill most of the texts first."""
    owners, written = defaultdict[frozenset[str], list[int]](list), {}
    for number, parts in enumerate(rows):
        for runs, words in dict(flatten(_spans(part, common) for part in parts)).items():
            owners[runs].append(number)
            written.setdefault(runs, words)
    found = [
        (Passage(" ".join(written[runs]), len(own), runs), own)
        for runs, own in owners.items()
        if len(own) >= max(_LEAST_ROWS, (len(written[runs]) < _LONG) * _COMMON * len(rows))
    ]
    return sorted(found, key=lambda each: -len(each[0].text) * each[0].rows)[:_MOST_PASSAGES]


def _spans(part: _Part, common: set[str]) -> Iterator[tuple[frozenset[str], list[str]]]:
    for is_common, same in groupby(range(len(part.runs)), lambda n: part.runs[n] in common):
        if is_common:
            first, *_, last = [*same] * 2
            yield frozenset(part.runs[first : last + 1]), part.words[first : last + _RUN]


def _left(parts: Sequence[_Part], runs: Container[str]) -> list[str]:
    return [*flatten(compress(e.words, (not gone for gone in e.covered(runs))) for e in parts)]


def _parts(text: str) -> list[_Part]:
    found = []
    for part in filter(str.strip, _PARTS.split(text)):
        plain = re.sub(r"\d+", "0", part.casefold()).split()
        runs = (" ".join(plain[n : n + _RUN]) for n in range(max(len(plain) - _RUN + 1, 1)))
        hashes = (hashlib.blake2b(e.encode(errors="replace"), digest_size=8) for e in runs)
        found.append(_Part(part.split(), [each.hexdigest() for each in hashes]))
    return found
