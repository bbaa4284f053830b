"""A person's decision stands."""

import numpy as np
import pandas as pd
import pytest
import torch

from neotaxa import Groups, InputError, Model

from desks import tickets
from worlds import Counting, blobs

pytestmark = pytest.mark.filterwarnings("ignore:.*have no id")


class Suspicious(Counting):
    """It also lists the first ten rows of each stage as emerging, whatever their class."""

    def propose(self, stage, memory):
        return Groups(super().propose(stage, memory).assignments, [torch.arange(10)])


def started(discoverer=None):
    x, labels = blobs(range(3))
    return Model.create(
        "m", x, labels=[f"c{n}" for n in labels], discoverer=discoverer or Counting()
    )


@pytest.fixture
def watching(desk):
    """A model whose one emerging group has eight waiting rows."""
    (model := started()).ingest(blobs([5], 8)[0])
    return model


@pytest.mark.parametrize(
    "act", [lambda m: m.rename("emerging:1", "new"), lambda m: m.discard("emerging:1")]
)
def test_a_labelled_row_has_left_its_emerging_group(watching, act):
    row = watching.rows("emerging:1")[:1]
    watching.label(row, as_class="c1")
    assert watching.emerging()["size"].tolist() == [7]
    act(watching)
    assert watching.export().set_index("row_id").class_name[row.row_id[0]] == "c1"
    assert (watching.export().class_name != "c1").sum() == 7


def test_discarding_a_group_leaves_the_class_of_its_rows_untouched(desk):
    (model := started(Suspicious())).ingest(x := blobs([1], 25, seed=1)[0])
    before = model.classes(), model.export(), model.predict(x)
    assert (model.rows("emerging:1").class_name == "c1").all()
    model.discard("emerging:1")
    assert model.emerging().empty
    after = model.classes(), model.export(), model.predict(x)
    assert all(a.equals(b) for a, b in zip(before, after, strict=True))


def test_a_group_cannot_take_the_name_that_a_class_has_or_had(watching):
    watching.rename("c0", "cards")
    watching.merge("c2", "c1")
    for name in ("cards", "c0", "c2"):
        with pytest.raises(InputError, match=f"is called '{name}' already"):
            watching.rename("emerging:1", name)


def test_a_text_that_has_a_label_gets_it_whenever_it_comes(support):
    text = support.rows(3).text[0]
    support.label(support.rows(3)[:1], as_class="topic 0")
    week = tickets(range(4), 2)
    week.loc[[0, 50], "text"] = text
    rows = support.ingest(week).rows()
    assert rows.item.tolist() == week.Ticket.tolist()
    assert rows.class_name[[0, 50]].tolist() == ["topic 0"] * 2
    assert (rows.decided_by != "model").sum() == 2
    assert support.predict([text], reject=True).class_name[0] == "topic 0"

    support.label(rows[:1], as_class="topic 1")
    assert support.ingest([text]).rows().class_name[0] == "topic 1"
    listed, classes = support.rows().class_id, support.classes()
    assert listed[listed >= 0].value_counts().sort_index().tolist() == classes["count"].tolist()
    support.rollback(2)
    assert support.predict([text]).class_id[0] == 3


def test_labelled_rows_that_come_again_found_no_class_and_leave_the_others_their_places(desk):
    model, (odd, _), (few, _) = started(), blobs([7], 20), blobs([5], 6)
    model.label(np.vstack([odd, blobs([8], 9)[0]]), as_class="c0")
    mixed = np.vstack([odd[:15], few, odd[15:]])
    assert model.ingest(mixed).new_classes == []
    assert model.rows("emerging:1").item.astype(int).sort_values().tolist() == [*range(15, 21)]
    (born,) = model.ingest(blobs([5], 20, seed=1)[0]).new_classes
    assert model.export().class_id[:26].tolist() == [0] * 15 + [born] * 6 + [0] * 5


def test_the_usual_label_of_a_text_counts_if_it_got_several_at_once(support):
    labels = ["topic 1", "topic 1", "topic 2"]
    support.label(pd.DataFrame({"Ticket": [*"abc"], "text": "red", "label": labels}))
    assert support.predict(["red"]).class_name[0] == "topic 1"


def test_the_parts_of_a_split_are_the_class_s_rows_and_the_largest_keeps_the_name(desk):
    (model := started()).label(blobs([5], 25)[0], as_class="c0")
    model.ingest(blobs([5], 11, seed=1)[0])
    model.split("c0")
    assert model.classes().set_index("name")["count"][["c0", "new-3"]].tolist() == [30, 25]
    assert model.export().class_id.tolist() == [-1] * 11


def test_a_split_does_not_bring_back_a_label_that_was_corrected(desk):
    model, (x, axes) = started(), blobs(range(3))
    again = model.ingest(x[axes == 0][:2]).rows()
    model.label(again, as_class="c1")
    model.split("c0")
    assert model.predict(x[axes == 0][:2]).class_name.tolist() == ["c1", "c1"]
