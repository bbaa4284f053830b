"""Descriptions of the classes born in a stage, and names for them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import torch
from more_itertools import flatten, map_reduce
from torch import Tensor

from neotaxa.encoders.text_encoder import TextEncoder
from neotaxa.encoders.wrappers import own_words
from neotaxa.memory.batch import Batch
from neotaxa.memory.prototypes import PrototypeMemory
from neotaxa.naming.lexicon import Lexicon
from neotaxa.naming.phrases import phrases
from neotaxa.naming.terms import WordCounts, are_texts, distinctive_terms, words_in
from neotaxa.ops.blocks import by_blocks
from neotaxa.ops.matching import best_pairs
from neotaxa.ops.neighbours import nearest

_TYPICAL = 5
_TERMS = 5
_READ, _NEIGHBOURS = 200, 3
"""A name is chosen from so many texts of a class, and of so many classes near it."""
_RIVAL, _RANK = 0.3, 0.005
"""Against a phrase's cosine to its class: that to the nearest other, and its place by counts."""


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
    texts, n_own = _written(rows.items) if textual else [], len(rows) - n_waiting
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
    return distinctive_terms(WordCounts().plus(_written(texts)), everything, _TERMS)


def phrases_of_new(
    memory: PrototypeMemory, n_old: int, rows: Batch, positions: Tensor, words: WordCounts
) -> dict[int, list[str]]:
    """By id, the `phrases` of each class from position `n_old` on, if the items are texts."""
    if n_old == len(memory) or not are_texts(rows.items):
        return {}
    members = map_reduce(
        zip(positions.tolist(), rows.items, strict=True), itemgetter(0), itemgetter(1)
    )

    @cache
    def texts(position: int) -> list[str]:
        own = members.get(position, [])
        return _written(own[:: 1 + len(own) // _READ])

    near = nearest(memory.prototypes[n_old:], memory.prototypes, 1 + _NEIGHBOURS)[1].tolist()
    return {
        memory.ids[own]: phrases(
            texts(own), [*flatten(texts(e) for e in others if e != own)], words
        )
        for own, others in enumerate(near, n_old)
    }


def _written(items: Sequence[int | str]) -> list[str]:
    return [own_words(str(item))[0] for item in items]


def suggest_names(
    memory: PrototypeMemory,
    n_old: int,
    found: Mapping[int, Sequence[str]],
    labels: Collection[str],
    lexicon: Lexicon,
    told: Sequence[str] | None,
    proposed: Sequence[str] | None,
) -> dict[int, str]:
    """By id, a name of its own for each class from `n_old` on, where there is one to suggest.

    The strategy's `proposed` names come first, then the best matches among the `told` names or the
    vocabulary, then the best of the phrases `found` whose words no other name has.
    """
    ids, names = memory.ids[n_old:], dict(enumerate(proposed or ()))
    candidates = told or lexicon.unused(memory.names[:n_old])
    if ids and candidates and not names and lexicon.encoder:
        fit = memory.prototypes[n_old:] @ lexicon.encoder(candidates).T
        names = {offset: candidates[match] for offset, match in best_pairs(fit)}

    encoder = None if names else lexicon.encoder
    ranked = _by_meaning(memory, found, encoder) if encoder and encoder.is_at_hand else found
    taken, renamed = {*memory.names, *labels}, {}
    said = {_gist(each) for each in taken}
    for offset, class_id in enumerate(ids):
        own = sorted(ranked.get(class_id, ()), key=lambda phrase: _gist(phrase) in said)
        if name := names.get(offset) or next(iter(own), ""):
            renamed[class_id] = f"{name} ({class_id})" if name in taken else name
            taken.add(renamed[class_id])
            said.add(_gist(name))
    return renamed


def _by_meaning(
    memory: PrototypeMemory, found: Mapping[int, Sequence[str]], encoder: TextEncoder
) -> dict[int, list[str]]:
    """Each class's phrases, by how much nearer they lie to it than to any other class."""
    encoder([*flatten(found.values())])  # In one batch. It keeps them.
    ranked = {}
    for class_id, own in filter(itemgetter(1), found.items()):
        cosines, position = encoder(own) @ memory.prototypes.T, memory.ids.index(class_id)
        fit = cosines[:, position].clone()
        cosines[:, position] = 0
        fit -= _RIVAL * cosines.amax(1) + _RANK * torch.arange(len(own), device=fit.device)
        ranked[class_id] = [own[n] for n in fit.argsort(descending=True, stable=True).tolist()]
    return ranked


def _gist(name: str) -> frozenset[str]:
    return frozenset(word.removesuffix("s") for word in words_in(name))
