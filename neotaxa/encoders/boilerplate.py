"""Passages that many texts share word for word, and that say nothing of their subject.

A passage is known by the hashes of its runs: any six words in a row of one sentence or line, or
the whole of a shorter one. So a footer is recognised even with another name in it.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import compress, groupby
from statistics import median
from string import punctuation
from typing import NamedTuple

import numpy as np
from more_itertools import flatten
from numpy.typing import NDArray

_PARTS = re.compile(
    r"(?<=[.!?:\];])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)\s+|(?<=\u3002)|\s[-\u2013\u2014|]\s|\n"
)
_GREETING = re.compile(r"^(\s*(?:[^\s,]+\s+){0,3}[^\s,]+,)\s")
Rows = NDArray[np.float32]
_RUN = 6
_LEAST_ROWS, _BY_CHANCE, _A_CLASS = 5, 0.001, 12
"""Among thousands of texts, a few share a sentence by chance. They are too few to be a class."""
_LONG, _WHOLE = 8, 0.8
_COMMON = 0.03
"""Less than a sentence must be in this share of the texts, which no usual phrase is."""
_MOST_PASSAGES, _TRIED_ROWS = 64, 24
_MOST_WORDS = 500_000
_RELATED = 0.5
"""In standard deviations of the cosine between two texts."""


class Passage(NamedTuple):
    text: str
    runs: frozenset[str]
    is_sentence: bool
    """Whether it is most of a long one."""
    rows: list[int]
    """Among the distinct texts, those that have it."""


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


def boilerplate(texts: Sequence[str], encode: Callable[[list[str]], Rows]) -> list[Passage]:
    """A pasted error message is shared too. It stays, since the words around it are about it."""
    distinct = [*dict.fromkeys(texts)]
    step = 1 + sum(each.count(" ") for each in distinct) // _MOST_WORDS
    by_runs = {tuple(flatten(e.runs for e in own)): own for own in map(_parts, distinct[::step])}
    counts = Counter(flatten(map(set, by_runs)))
    least = min(max(_LEAST_ROWS, _BY_CHANCE * len(by_runs)), _A_CLASS)
    common, rows = {run for run, n in counts.items() if n >= least}, [*by_runs.values()]
    if not (found := _candidates(rows, common)):
        return []
    shared = frozenset[str]().union(*(each.runs for each in found))
    rests = [_left(parts, shared) for parts in rows]
    usual = median([len(each) for each in rests if each] or [0])
    said = "\n".join(map(" ".join, rests))

    def is_added(passage: Passage) -> bool:
        """Not if little else is said beside it, or if people also use it in their sentences."""
        is_used = 2 * said.count(passage.text.strip(punctuation + " ")) >= len(passage.rows)
        return 2 * median(len(rests[n]) for n in passage.rows) >= max(usual, 5) and not is_used

    if not (found := [*filter(is_added, found)]):
        return []

    def encoded(numbers: Sequence[int], most: int) -> Rows:
        some = [" ".join(rests[n]) for n in numbers if rests[n]]
        return encode(some[:: 1 + len(some) // most])

    cosines = _cosines(encoded(range(len(rows)), 4 * _TRIED_ROWS))

    def is_aside(passage: Passage, row: Rows) -> bool:
        """A tag such as "Outage:" is the subject of the texts that it opens, which are alike."""
        own = encoded(passage.rows, _TRIED_ROWS)
        likeness = max((own @ row).mean(), -1 if passage.is_sentence else _cosines(own).mean())
        return bool(likeness < cosines.mean() + _RELATED * cosines.std())

    return [*compress(found, map(is_aside, found, encode([each.text for each in found])))]


def _cosines(rows: Rows) -> Rows:
    """Of each pair."""
    return np.asarray((rows @ rows.T)[np.triu_indices(len(rows), 1)])


def _candidates(rows: Sequence[list[_Part]], common: set[str]) -> list[Passage]:
    """Those that fill most of the texts come first."""
    found: dict[frozenset[str], Passage] = {}
    for number, parts in enumerate(rows):
        for runs, each in {e.runs: e for part in parts for e in _passages(part, common)}.items():
            found.setdefault(runs, each).rows.append(number)
    least = max(_LEAST_ROWS, _COMMON * len(rows))
    frequent = [
        e for e in found.values() if len(e.rows) >= (_LEAST_ROWS if e.is_sentence else least)
    ]
    return sorted(frequent, key=lambda each: -len(each.text) * len(each.rows))[:_MOST_PASSAGES]


def _passages(part: _Part, common: set[str]) -> Iterator[Passage]:
    for is_common, same in groupby(range(len(part.runs)), lambda n: part.runs[n] in common):
        if is_common:
            first, *_, last = [*same] * 2
            words = part.words[first : last + _RUN]
            spelled = sum(any(map(str.isalpha, word)) for word in words)
            is_sentence = spelled >= max(_LONG, _WHOLE * len(part.words))
            yield Passage(" ".join(words), frozenset(part.runs[first : last + 1]), is_sentence, [])


def _left(parts: Sequence[_Part], runs: Container[str]) -> list[str]:
    return [*flatten(compress(e.words, (not gone for gone in e.covered(runs))) for e in parts)]


def _parts(text: str) -> list[_Part]:
    found = []
    for part in filter(str.strip, flatten(_GREETING.split(e) for e in _PARTS.split(text))):
        plain = re.sub(r"\d+", "0", part.casefold()).split()
        runs = (" ".join(plain[n : n + _RUN]) for n in range(max(len(plain) - _RUN + 1, 1)))
        hashes = (hashlib.blake2b(e.encode(errors="replace"), digest_size=8) for e in runs)
        found.append(_Part(part.split(), [each.hexdigest() for each in hashes]))
    return found
