"""A class's name: a phrase that occurs in its texts, is typical of them, and is rare nearby."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from neotaxa.naming.terms import WordCounts, distinctive_terms, is_unspaced, joined_terms, words_in

_WORD = r"[^\W_]+(?:['\u2019&\u2013-][^\W_]+|[\u0900-\u0dff]+|(?<=\b[A-Z])(?:\.[A-Z]\b)+\.?)*"
_CLAUSE = re.compile(rf"{_WORD}(?: {_WORD})*")
_LONGEST, _MOST_CHARACTERS = 5, 50
_MOST_PHRASES = 12
_SUPPORT = 0.5
"""The power of a phrase's share of the texts. At 1 single words win, and at 0 one text's quirks."""
_LONE_WORD, _FILLER = 0.45, 0.9
"""What a phrase's worth is multiplied by if it is one word, and for each word that says nothing."""
_FURTHER = 0.5
"""What a phrase's other words add, since those of one proper name all say the same."""
_ENGLISH = """
a about after again against all also am an and another any anything are as at back be been before
being between but by can can't cannot could did didn't do does doesn't don't down during for from
get gets getting go going got had has hasn't have haven't having he her here his how i i'd i'm i've
if in into is isn't it it's its just know like many me more much my near need no not now of off on
one or other others our out over per please said says she should so some something still than that
the their them there these they this those to trying two under us use using very vs want was wasn't
we were what what's when where which while who why will with won't would yet you your
"""
LOOSE_ENDS = frozenset(_ENGLISH.split())
"""English words with which a name neither starts nor ends. Others go by length and counts."""


def phrases(texts: Sequence[str], nearby: Sequence[str], everything: WordCounts) -> list[str]:
    """The best first. nearby: texts of the most similar other classes."""
    distinct = [*dict.fromkeys(texts)]
    own = WordCounts().plus(distinct)
    if is_unspaced(terms := distinctive_terms(own, everything, 3)):
        return [joined_terms(terms, distinct)]
    weights = _weights(own, everything)

    @cache
    def weight(word: str) -> float:
        return max((weights.get(each, 0) for each in words_in(word)), default=0)

    support, spellings = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for text in distinct:
        found = {each.casefold(): each for each in _candidates(text, weight)}
        support.update(found.keys())
        for key, each in found.items():
            spellings[key][each] += 1

    def worth(key: str) -> float:
        *rest, most = sorted(map(weight, {*key.split()}))
        shape = _FILLER ** rest.count(0) * (1 if rest else _LONE_WORD)
        return float((most + _FURTHER * sum(rest)) * shape * support[key] ** _SUPPORT)

    # One text's own words may be a person's name.
    shared = [key for key, n in support.items() if n >= min(2, len(distinct))]
    best, others = sorted(shared, key=worth, reverse=True)[:50], [e.casefold() for e in nearby]

    def apart(key: str) -> float:
        inside = support[key] / len(distinct)
        return inside / (inside + sum(key in each for each in others) / max(len(others), 1))

    best.sort(key=lambda key: -worth(key) * apart(key))
    return [spellings[key].most_common(1)[0][0] for key in best[:_MOST_PHRASES]]


def _weights(own: WordCounts, everything: WordCounts) -> dict[str, float]:
    """By word, its part in the divergence of the class's words from all others."""
    found = {}
    for word, count in own.words.items():
        inside, elsewhere = count / own.texts, max(everything.words.get(word, 0) - count, 0) + 0.5
        outside = elsewhere / (max(everything.texts - own.texts, 0) + 1)
        if inside > 1.5 * outside and word not in LOOSE_ENDS:
            found[word] = inside * math.log(inside / outside)
    return found


def _candidates(text: str, weight: Callable[[str], float]) -> Iterator[str]:
    """Runs of words within a clause of which one is the class's own, and no end is loose."""
    for clause in _CLAUSE.findall(text):
        words = clause.split()
        is_own = [weight(word) > 0 for word in words]
        ends = [n for n, word in enumerate(words) if is_own[n] or _is_content(word)]
        for at, first in enumerate(ends):
            for last in (each for each in ends[at : at + _LONGEST] if each < first + _LONGEST):
                phrase = " ".join(words[first : last + 1])
                is_plain = len({*words[first : last + 1]}) > last - first
                if is_plain and any(is_own[first : last + 1]) and len(phrase) <= _MOST_CHARACTERS:
                    yield phrase


def _is_content(word: str) -> bool:
    """In any language, the shortest words are seldom that."""
    return len(word) > 3 and word[0].isalpha() and word.casefold() not in LOOSE_ENDS
