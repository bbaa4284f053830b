"""The languages of texts, where there is no doubt about them."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

from neotaxa.encoders.wrappers import own_words

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ODDS, _LEAST_CHANCE = 20, 0.2
"""Against English. They pass all of 60 German and Spanish questions, and 0.1% of English ones."""
_READ = 300
_NO_LANGUAGE = "zxx"
_LEAST_ROWS, _LEAST_SHARE = 3, 0.01
"""Of one language. Product titles and hashtags pass for many, each in fewer rows."""
_MAIN_SHARE = 0.1
_SAMPLE = 1000


def foreign(texts: Sequence[str], known: Collection[str]) -> dict[int, str]:
    """By position, the ISO code of each text that is in none of the `known` languages."""
    found = {n: code for n, text in enumerate(texts) if (code := _language(text, known))}
    rows, least = Counter(found.values()), max(_LEAST_ROWS, min(_LEAST_SHARE * len(texts), 12))
    return {n: code for n, code in found.items() if rows[code] >= least}


def main_languages(texts: Sequence[str], known: Collection[str]) -> set[str]:
    """Those beside the `known`, if they are more than strays."""
    some = [own_words(text)[0] for text in texts[:: 1 + len(texts) // _SAMPLE]]
    found = foreign(some, known)
    return {*found.values()} if len(found) >= _MAIN_SHARE * len(some) else set()


def _language(text: str, known: Collection[str]) -> str | None:
    code, chance = _identifier().classify(start := text[:_READ])
    if code in known or code == _NO_LANGUAGE or chance < _LEAST_CHANCE:
        return None
    rival = sum(each for other, each in _identifier().rank(start) if other in known)
    return str(code) if chance > _ODDS * rival else None


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
