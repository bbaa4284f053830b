"""What the classes born in a stage look like, and what to call them."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from neotaxa.ops.matching import best_pairs
from neotaxa.stream.batch import Batch
from neotaxa.stream.lexicon import Lexicon
from neotaxa.stream.state import Portrait, State
from neotaxa.stream.terms import WordCounts, are_texts, as_phrase, distinctive_terms

_TYPICAL = 5
_TERMS = 5
_TERMS_IN_A_NAME = 3


def with_portraits(
    state: State, n_old: int, rows: Batch, positions: Tensor, n_waiting: int = 0
) -> State:
    """With the typical items and the terms of each class from position `n_old` on.

    The last `n_waiting` rows are from earlier stages, which have stored their words.
    """
    textual, prototypes = are_texts(rows.items), state.memory.prototypes
    texts, n_own = rows.items if textual else (), len(rows) - n_waiting
    stored = state.words.plus(texts[:n_own])
    everything = stored.plus(texts[n_own:])  # Their rare words were not kept.
    (born,) = (positions >= n_old).nonzero(as_tuple=True)
    fit = (rows.features[born] * prototypes[positions[born]]).sum(1)
    ranked = born[fit.argsort(descending=True, stable=True)]
    members: dict[int, list[int | str]] = {}
    for row, position in zip(ranked.tolist(), positions[ranked].tolist(), strict=True):
        members.setdefault(state.memory.ids[position], []).append(rows.items[row])

    portraits = dict(state.portraits)
    for class_id, items in members.items():
        terms = distinctive_terms(WordCounts().plus(items), everything, _TERMS) if textual else ()
        portraits[class_id] = Portrait(tuple(dict.fromkeys(items))[:_TYPICAL], terms)
    return replace(state, portraits=portraits, words=stored.commonest())


def with_names(
    state: State,
    n_old: int,
    lexicon: Lexicon,
    told: Sequence[str] | None,
    proposed: Sequence[str] | None,
) -> State:
    """With a name of its own for each class from `n_old` on, where there is one to suggest.

    The strategy's `proposed` names come first, then the best matches among the `told` names or the
    vocabulary, then a class's terms.
    """
    memory = state.memory
    ids, names = memory.ids[n_old:], dict(enumerate(proposed or ()))
    candidates = told or lexicon.unused(memory.names[:n_old])
    if ids and candidates and not names and lexicon.encoder:
        fit = memory.prototypes[n_old:] @ lexicon.encoder(candidates).T
        names = {offset: candidates[match] for offset, match in best_pairs(fit)}

    taken, renamed = {*memory.names, *state.labels}, {}
    for offset, class_id in enumerate(ids):
        typical, terms = state.portraits.get(class_id, Portrait())
        if name := names.get(offset) or as_phrase(terms[:_TERMS_IN_A_NAME], typical):
            renamed[class_id] = f"{name} ({class_id})" if name in taken else name
            taken.add(renamed[class_id])
    return replace(state, memory=memory._with_names(renamed))
