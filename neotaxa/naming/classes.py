"""Descriptions of the classes born in a stage, and names for them."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from neotaxa.memory.batch import Batch
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.naming.lexicon import Lexicon
from neotaxa.naming.terms import WordCounts, are_texts, as_phrase, distinctive_terms
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.matching import best_pairs

_TYPICAL = 5
_TERMS = 5
_TERMS_IN_A_NAME = 3


class ClassDescription(NamedTuple):
    """A class as it is shown to people. No strategy sees this."""

    typical: tuple[int | str, ...] = ()
    terms: tuple[str, ...] = ()


def describe(
    memory: PrototypeMemory,
    n_old: int,
    rows: Batch,
    positions: Tensor,
    words: WordCounts,
    n_waiting: int,
) -> tuple[dict[int, ClassDescription], WordCounts]:
    """The classes from position `n_old` on, by id; and `words` with those of the stage.

    The last `n_waiting` rows are from earlier stages, which have stored their words.
    """
    textual, prototypes = are_texts(rows.items), memory.prototypes
    texts, n_own = rows.items if textual else (), len(rows) - n_waiting
    stored = words.plus(texts[:n_own])
    everything = stored.plus(texts[n_own:])  # Their rare words were not kept.
    (born,) = (positions >= n_old).nonzero(as_tuple=True)
    x, some = rows.features, rows.features[: len(born)]
    fit = by_blocks(lambda at: (x[born[at]] * prototypes[positions[born[at]]]).sum(1), some)
    ranked = born[fit.argsort(descending=True, stable=True)]
    members: dict[int, list[int | str]] = {}
    for row, position in zip(ranked.tolist(), positions[ranked].tolist(), strict=True):
        members.setdefault(memory.ids[position], []).append(rows.items[row])

    descriptions = {}
    for class_id, items in members.items():
        terms = terms_of(items, everything) if textual else ()
        descriptions[class_id] = ClassDescription(tuple(dict.fromkeys(items))[:_TYPICAL], terms)
    return descriptions, stored.commonest()


def terms_of(texts: Sequence[int | str], everything: WordCounts) -> tuple[str, ...]:
    return distinctive_terms(WordCounts().plus(texts), everything, _TERMS)


def suggest_names(
    memory: PrototypeMemory,
    n_old: int,
    descriptions: Mapping[int, ClassDescription],
    labels: Collection[str],
    lexicon: Lexicon,
    told: Sequence[str] | None,
    proposed: Sequence[str] | None,
) -> dict[int, str]:
    """By id, a name of its own for each class from `n_old` on, where there is one to suggest.

    The strategy's `proposed` names come first, then the best matches among the `told` names or the
    vocabulary, then a class's terms.
    """
    ids, names = memory.ids[n_old:], dict(enumerate(proposed or ()))
    candidates = told or lexicon.unused(memory.names[:n_old])
    if ids and candidates and not names and lexicon.encoder:
        fit = memory.prototypes[n_old:] @ lexicon.encoder(candidates).T
        names = {offset: candidates[match] for offset, match in best_pairs(fit)}

    taken, renamed = {*memory.names, *labels}, {}
    for offset, class_id in enumerate(ids):
        typical, terms = descriptions.get(class_id, ClassDescription())
        if name := names.get(offset) or as_phrase(terms[:_TERMS_IN_A_NAME], typical):
            renamed[class_id] = f"{name} ({class_id})" if name in taken else name
            taken.add(renamed[class_id])
    return renamed
