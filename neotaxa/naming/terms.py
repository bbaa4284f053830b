"""The words that set a class's texts apart. They are found by counts, so any language will do."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from typing import Self

from neotaxa.data.folders import IMAGE_FILE

_MOST_WORDS_KEPT = 2000
_LEAST_LIFT = 3
_HAN, _HIRAGANA = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af", "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff\uff66-\uff9f"
_UNSPACED = re.compile(f"([{_HAN}{_HIRAGANA}]+|[{_KATAKANA}]+)")
"""Chinese and Japanese put no spaces between words, but a run of katakana is mostly one."""
_ASCII_WORD = re.compile("[a-z][a-z']*[a-z]")
_PAIRED = re.compile(f"[{_HAN}{_HIRAGANA}]")


def are_texts(items: Sequence[int | str]) -> bool:
    """Whether most items are phrases, as opposed to numbers, codes or paths."""
    sample = items[:1000]
    phrases = (item for item in map(str, sample) if _is_phrase(item) and len(words_in(item)) > 1)
    return any(islice(phrases, len(sample) // 2, None))


def _is_phrase(item: str) -> bool:
    return bool(" " in item or _UNSPACED.search(item)) and not IMAGE_FILE.search(item)


@cache
def _letter_or_space(c: str) -> str:
    # Marks are kept since scripts such as Devanagari write vowels with them.
    return c if c in "'\u2019" or unicodedata.category(c)[0] in "LM" else " "


def words_in(item: int | str) -> set[str]:
    """In a run of Chinese characters or hiragana, each two neighbours count as a word."""
    if (text := str(item).lower()).isascii():
        return set(_ASCII_WORD.findall(text))
    words, spaced = set(), "".join(map(_letter_or_space, text))
    for each in _UNSPACED.sub(r" \1 ", spaced).split():
        if _PAIRED.match(word := each.strip("'\u2019")):
            words |= {word[start : start + 2] for start in range(len(word) - 1)}
        elif len(word) > 1:
            words.add(word)
    return words


@dataclass(frozen=True)
class WordCounts:
    """In how many of `texts` texts each word occurs."""

    texts: int = 0
    words: Mapping[str, int] = field(default_factory=dict)

    def plus(self, texts: Sequence[int | str]) -> Self:
        counts = Counter(self.words)
        counts.update(chain.from_iterable(map(words_in, texts)))
        return type(self)(self.texts + len(texts), counts)

    def commonest(self) -> Self:
        """Without the rare words, so that it stays small however long the stream."""
        ranked = sorted(self.words.items(), key=lambda pair: (-pair[1], pair[0]))
        return type(self)(self.texts, dict(ranked[:_MOST_WORDS_KEPT]))


def distinctive_terms(own: WordCounts, everything: WordCounts, n: int) -> tuple[str, ...]:
    """Words that are frequent in a class and rare in the rest of `everything`, best first."""
    scores = {}
    for word, count in own.words.items():
        inside, elsewhere = count / own.texts, max(everything.words.get(word, 0) - count, 0) + 0.5
        outside = elsewhere / (max(everything.texts - own.texts, 0) + 1)
        if count >= min(2, own.texts) and inside > _LEAST_LIFT * outside:
            scores[word] = inside * math.log(inside / outside)
    return tuple(sorted(scores, key=lambda word: (-scores[word], word))[:n])


def is_unspaced(terms: Sequence[str]) -> bool:
    return any(map(_UNSPACED.match, terms))


def joined_terms(terms: Sequence[str], texts: Sequence[int | str]) -> str:
    """The terms in the order in which they stand in the first text that has most of them."""
    model = str(max(texts, key=lambda text: len(words_in(text) & {*terms}), default="")).lower()
    words: list[str] = []
    for term in sorted(terms, key=lambda term: (term not in model, model.find(term))):
        overlaps = words and _PAIRED.match(term) and words[-1].endswith(term[0])
        if overlaps and words[-1] + term[1:] in model:
            words[-1] += term[1:]
        else:
            words.append(term)
    return " ".join(words)
