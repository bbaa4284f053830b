"""Random commands, against a reference that is a list of rows and a dict of files."""

import os
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from neotaxa import InputError, Model

from desks import files_in
from worlds import blobs

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/twins"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
seeds = st.integers(0, 2**16)
OUTPUTS = st.sampled_from(["a.csv", "b.csv"])


@dataclass(frozen=True)
class Row:
    id: str
    text: str
    features: tuple

    @property
    def item(self):
        return self.id or self.text


class Reference(RuleBasedStateMachine):
    """Each row has a text of its own, unless it is meant to repeat one."""

    def __init__(self, start, events):
        super().__init__()
        os.chdir(tempfile.mkdtemp(dir=start.parent))
        self.model, self.events = Model.open(shutil.copytree(start, "m"), device="cpu"), events
        first = self.model.rows()
        self.width = 8 if start.name == "upgraded" else 24
        self.first = Counter(first.item)
        self.rows, self.inputs, self.forgotten, self.serial = [], [], set(), 0
        self.labels = {}
        """By `row_id`, the class that a person chose."""
        self.history = {self.model.snapshot: ([], {}, [])}
        self.files, self.ours = {}, set()

    def new_rows(self, axes, each, seed, has_ids):
        x = blobs(axes, each, width=self.width, seed=seed + 2**16 * self.serial)[0]
        numbers = range(self.serial, self.serial + len(x))
        self.serial = numbers.stop
        texts = (f"secret{''.join(chr(97 + int(d)) for d in str(n))}x" for n in numbers)
        return [
            Row(f"id{n}" * has_ids, t, (*e,)) for n, t, e in zip(numbers, texts, x, strict=True)
        ]

    def ingest(self, rows, new):
        arrays = {"features": [row.features for row in rows], "items": [row.text for row in rows]}
        ids = {"ticket": [row.id for row in rows]} if rows[0].id else {}
        np.savez(name := f"input-{len(self.files)}.npz", **arrays, **ids)
        self.files[name] = Path(name).read_bytes()
        outcome = self.model.ingest(name)
        self.rows += new
        self.inputs.append(rows)
        self.saved()
        return outcome

    def saved(self):
        self.history[self.model.snapshot] = [*self.rows], {**self.labels}, [*self.inputs]

    def some(self, listed, seed, most=3):
        return listed.sample(min(most, len(listed)), random_state=seed)

    def class_ids(self):
        return self.model.classes().id.tolist()

    @rule(seed=seeds, has_ids=st.booleans(), axis=st.integers(4, 7), size=st.sampled_from([8, 25]))
    def ingest_a_week(self, seed, has_ids, axis, size):
        rows = self.new_rows([0, 1], 6, seed, has_ids) + self.new_rows([axis], size, seed, has_ids)
        self.ingest(rows, rows)

    @precondition(lambda self: self.inputs)
    @rule(seed=seeds, more=st.integers(0, 3), is_shuffled=st.booleans())
    def ingest_an_input_that_has_grown(self, seed, more, is_shuffled):
        old = self.inputs[seed % len(self.inputs)]
        if old[0].id and seed % 2:
            old = old[len(old) // 2 :]
        new = self.new_rows([1], more, seed, bool(old[0].id))
        self.ingest((old + new)[:: -1 if is_shuffled else 1], new)
        self.events["overlaps"] += 1

    @precondition(lambda self: any(row.id for row in self.rows))
    @rule(seed=seeds)
    def ingest_an_id_with_other_content(self, seed):
        ids = [row.id for row in self.rows if row.id]
        (row,) = self.new_rows([0], 1, seed, False)
        rows = [Row(ids[seed % len(ids)], row.text, row.features)]
        self.ingest(rows, rows)

    @precondition(lambda self: self.rows)
    @rule(seed=seeds, class_number=st.integers(0, 9))
    def label_some_rows(self, seed, class_number):
        ids, groups = self.class_ids(), self.model.emerging()
        listed = self.model.rows("emerging:1") if len(groups) else self.model.export()
        rows = self.some(listed[listed.excerpt != ""] if len(groups) else listed, seed)
        rows = rows[~rows.item.isin(self.first)]
        if len(rows):
            self.model.label(rows, as_class=(class_id := ids[class_number % len(ids)]))
            self.labels |= dict.fromkeys(rows.row_id, class_id)
            self.saved()

    @precondition(lambda self: self.labels)
    @rule(seed=seeds)
    def a_labelled_content_comes_again(self, seed):
        row_id = [*self.labels][seed % len(self.labels)]
        listed = self.model.rows().set_index("row_id")
        text = listed.excerpt[row_id]
        if len({*listed[listed.excerpt == text].class_id}) > 1:
            return
        features = next(row.features for row in self.rows if row.text == text)
        assert self.model.predict([features]).class_id[0] == self.labels[row_id]
        others = self.new_rows([0], 3, seed, True)
        rows = [*others[1:], Row(others[0].id, text, features)]
        if any(row.id and row.text == text for row in self.rows):
            self.labels[self.ingest(rows, rows).rows().row_id.iloc[-1]] = self.labels[row_id]
            self.saved()
            self.events["repeats"] += 1

    @precondition(lambda self: len(self.model.emerging()))
    @rule(is_named=st.booleans())
    def settle_a_group(self, is_named):
        rows = self.model.rows("emerging:1")
        if is_named:
            (born,) = self.model.rename(
                "emerging:1", f"group {self.serial} {len(self.history)}"
            ).new_classes
            self.labels |= dict.fromkeys(rows.row_id, born)
        else:
            self.model.discard("emerging:1")
            after = self.model.rows().set_index("row_id").class_id
            assert after[rows.row_id].tolist() == rows.class_id.tolist()
        self.saved()
        self.events["groups"] += 1

    @precondition(lambda self: len(self.class_ids()) > 2)
    @rule(seed=seeds)
    def merge_two_classes(self, seed):
        source, target = (
            np.random.default_rng(seed).choice(self.class_ids(), 2, replace=False).tolist()
        )
        self.model.merge(source, target)
        self.labels = {key: target if each == source else each for key, each in self.labels.items()}
        self.saved()

    @precondition(lambda self: self.rows)
    @rule(seed=seeds)
    def forget_some_rows(self, seed):
        texts = {self.rows[(seed + n) % len(self.rows)].text for n in range(2)}
        every = [row for rows, *_ in self.history.values() for row in rows]
        ids = {row.item for row in every if row.text in texts}
        while {row.item for row in every if row.text in texts} - ids or (
            {row.text for row in every if row.item in ids} - texts
        ):
            texts |= {row.text for row in every if row.item in ids}
            ids |= {row.item for row in every if row.text in texts}
        listed = self.model.rows()
        gone = {*listed.row_id[listed.excerpt.isin(texts)]}
        self.model.forget(sorted(ids))
        self.forgotten |= texts
        self.labels = {key: each for key, each in self.labels.items() if key not in gone}
        self.saved()
        self.events["forgets"] += 1

    @precondition(lambda self: len(self.history) > 1)
    @rule(seed=seeds)
    def roll_back(self, seed):
        kept = [
            e["snapshot"] for e in self.model.status()["snapshots"] if e["snapshot"] in self.history
        ]
        self.model.rollback(number := kept[seed % len(kept)])
        rows, labels, inputs = self.history[number]
        present = {*self.model.rows().row_id}
        self.rows, self.inputs = [*rows], [*inputs]
        self.labels = {key: each for key, each in labels.items() if key in present}

    @rule(name=OUTPUTS)
    def a_user_writes_a_file(self, name):
        with Path(name).open("ab") as file:
            file.write(b"mine\n")
        self.files[name] = Path(name).read_bytes()
        self.ours.discard(name)

    @rule(name=OUTPUTS)
    def export(self, name):
        if name in self.files and name not in self.ours:
            with pytest.raises(InputError, match="--force"):
                self.model.export_to(name)
            self.events["refusals"] += 1
        else:
            self.model.export_to(name)
            self.files[name] = Path(name).read_bytes()
            self.ours.add(name)

    @invariant()
    def the_rules_hold(self):
        self.rows = [row for row in self.rows if row.text not in self.forgotten]
        assert {name: Path(name).read_bytes() for name in self.files} == self.files
        listed = self.model.rows()
        assert Counter(listed.item) == self.first + Counter(row.item for row in self.rows)
        today = dict(zip(listed.row_id, listed.class_id, strict=True))
        assert {key: today[key] for key in self.labels} == self.labels
        if not self.forgotten:
            counts = Counter(listed.class_id)
            classes = self.model.classes()
            assert [counts[each] for each in classes.id] == classes["count"].tolist()
        stored = b"".join(files_in("m").values())
        assert [text for text in self.forgotten if text.encode() in stored] == []


@pytest.mark.parametrize(
    ("start", "examples"),
    [("new", 8), *(pytest.param(each, 30, marks=pytest.mark.slow) for each in ("new", "upgraded"))],
)
def test_files_labels_and_rows_last_and_forgotten_ones_are_gone(start, examples, desk, tmp_path):
    if start == "new":
        x, labels = blobs(range(4))
        np.savez("first.npz", features=x, labels=labels, ticket=[f"t{n}" for n in range(len(x))])
        Model.create(start, "first.npz", id_column="ticket", keep=5)
    else:
        model = Model.open(shutil.copytree(FORMAT_1 / "m", start))
        model.label(FORMAT_1 / "labelled.npz")
        model.ingest(FORMAT_1 / "week.npz")
        model.reencode(discoverer="sieve")
    events = Counter()
    quick = settings(
        max_examples=examples, stateful_step_count=30, suppress_health_check=[*HealthCheck]
    )
    run(lambda: Reference(tmp_path / start, events), settings=quick)
    assert len(events) >= (5 if examples > 8 else 2), "too few kinds of command were tried"
