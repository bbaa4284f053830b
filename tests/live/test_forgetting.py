import errno
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from neotaxa import Engine, Model, embed
from neotaxa.encoders.contents import digest

from desks import files_in, tickets
from worlds import blobs, few_labels, settings_for

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/live"
SECRET = "zebulon quaggleby lives in elm street"


def found(*needles):
    """The files of the model and of the cache that have any of these."""
    files = files_in("m") | files_in(os.environ["NEOTAXA_CACHE"])
    return sorted(
        {path.name for path, content in files.items() if any(n in content for n in needles)}
    )


@few_labels
@pytest.mark.parametrize(("strategy", "blocks"), [("scout", 0), ("pgl", 0), ("nscl", 1)])
def test_a_forgotten_text_is_nowhere(strategy, blocks, deep_sentences, desk):
    first, week = (
        tickets(range(3), 0, 5).rename(columns={"topic": "label"}),
        tickets(range(2), 1, 5),
    )
    first.loc[0, ["text", "label"]] = SECRET, "alone"
    week.loc[0, ["text", "topic"]] = f"{SECRET} too", "0171 555"
    keys = {"strategy": strategy, "settings": settings_for(strategy), "train_blocks": blocks}
    probe = pd.DataFrame({"text": [f"{SECRET} too", "red"], "label": ["alone", "topic 0"]})
    model = Model.create(
        "m", first, encoder=deep_sentences, id_column="ticket", probe=probe, **keys
    )
    model.ingest(week)
    model.rename(0, "other")
    model.ingest(week.assign(Ticket="undone" + week.Ticket))
    model.rollback()
    vector = embed([SECRET], deep_sentences).features[0].tobytes()
    needles = b"quaggleby", b"0171 555", digest(SECRET), vector
    assert {"engine.json", "record.sqlite"} < {*found(*needles)}
    before = Engine.load("m").memory.means

    Path("ids.txt").write_text("w0-0\r\n\r\nw1-0\r\nundonew1-0\r\nnobody\r\n")
    said = desk("forget m --ids ids.txt")
    assert "Forgot 3 rows" in said
    assert "no row for 1 ids: nobody" in said
    assert found(*needles) == []
    means = Engine.load("m").memory.means
    assert means[1:].equal(before[1:])
    assert not means[0].any()
    assert ("trained weights may have seen" in said) == (strategy != "scout")
    assert model.ingest(week).snapshot is None
    for snapshot, rows in {1: 0, 2: 9, 3: 9, 4: 18, 5: 9}.items():
        model.rollback(snapshot)
        assert len(model.export()) == rows
    model.ingest(tickets(range(4), 2, 5))
    assert found(*needles) == []


def test_old_rows_go_and_their_volume_stays(support, desk):
    support.ingest(tickets(range(4), 2))
    volume, text = support.volume(), support.classes().typical[3][0]
    desk("report m")
    assert "report.html" in found(text.encode())
    assert "Forgot 175 rows" in desk("forget m --before 2024-01-15")
    assert found(text.encode()) == []
    assert [*Path("m").glob("figures/*.svg"), *Path("m").glob("tables/trends.*")] == []
    assert set(support.export().stage) == {2}
    assert support.volume().equals(volume)
    desk("report m")
    assert "Nothing was changed" in desk("forget m --before 2024-01-15")


def test_a_part_of_an_export_names_the_rows_and_twins_are_told_of(support, desk):
    week = tickets(range(2), 2, 3).assign(text=SECRET)
    support.ingest(week).rows().head(4).to_csv("gone.csv", index=False, sep=";")
    assert "2 rows with other ids have the same content" in desk("forget m --ids gone.csv")
    support.forget(week.Ticket[4:])
    assert found(b"quaggleby") == []


def test_format_1_forgets_too_and_a_damaged_snapshot_is_dropped(desk, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    blobs = {*Path("m/blobs").iterdir()}
    Path("m/snapshot-000003/tensors.safetensors").write_bytes(b"")
    with pytest.warns(UserWarning, match="dropped snapshot 3"):
        (model := Model.open("m")).forget(["t100"])
    assert len(blobs - {*Path("m/blobs").iterdir()}) == 3
    assert found(b"t100") == []
    model.rollback(2)
    assert np.array_equal(model.export().item, [f"t{n}" for n in range(101, 200)])


def test_words_and_suggested_names_go_with_the_last_row_that_has_them(sentences, desk):
    first, week = tickets(range(3), 0).rename(columns={"topic": "label"}), tickets(range(4), 1)
    for table in (first, week):
        table.text += " is my"
    week.loc[week.topic == "topic 3", "text"] += " quaggleby"
    keys = {"id_column": "ticket", "namer": lambda texts, terms: " ".join(terms)}
    model = Model.create("m", first, encoder=sentences, **keys)
    model.ingest(week, new=1)
    assert "quaggleby" in model.classes().name[3]
    model.merge(3, 0)
    for half in np.array_split(week.Ticket[week.topic == "topic 3"].to_numpy(), 2):
        assert found(b"quaggleby")
        model.forget(half)
    assert found(b"quaggleby") == []
    assert "merge new-3 (id 3) into topic 0" in desk("status m")


def test_rows_of_the_probe_and_rows_that_came_embedded_can_be_forgotten(sentences, desk):
    first, probe = (tickets(range(3), n).rename(columns={"topic": "label"}) for n in (0, 9))
    probe.loc[0, "text"] = f"{SECRET} too"
    model = Model.create("m", first, encoder=sentences, id_column="ticket", probe=probe)
    with pytest.warns(UserWarning, match="have no id"):
        model.ingest(embed([SECRET, "my red cat"], sentences))
    with pytest.warns(UserWarning, match="1 of the rows are the probe's"):
        model.forget(["w9-0", SECRET])
    assert found(b"quaggleby", digest(SECRET), digest(f"{SECRET} too")) == []
    assert "Probe:" in desk(f"reencode m --encoder {sentences}")


def dated(week, days):
    table = tickets(range(3), week, 4)
    return table.assign(Date=np.resize(days, len(table)))


def test_the_order_of_earlier_dates_settles_a_doubt(support):
    support.ingest(dated(2, ["01/15/2020", "01/16/2020"]))
    support.ingest(dated(3, ["02/01/2020", "02/07/2020"]))
    assert {*support.rows().day[-12:]} == {"2020-02-01", "2020-02-07"}
    support.forget(before="2021-01-01")
    assert {*support.export().stage} == {1}


@pytest.mark.parametrize("kept", [None, "ticket"])
def test_a_date_that_is_old_in_either_reading_is_old(sentences, desk, kept):
    model = Model.create("m", encoder=sentences, id_column="ticket", keep_columns=kept)
    days = ["02/07/2020", "07/02/2020", "07/08/2020", "1/2/20", "soon", "2020-08-01"]
    with pytest.warns(UserWarning, match="the rows get no dates"):
        model.ingest(dated(1, days))
    said = desk("forget m --before 2020-03-01")
    assert "Forgot 6 rows" in said
    assert "2 rows stay, whose dates cannot be read: soon" in said


def test_a_column_of_ids_is_found_without_having_been_named_and_no_match_is_an_error(
    sentences, desk
):
    week = tickets(range(3), 1, 4).assign(ID=range(500, 512))
    week.loc[[0, 1], "text"] = SECRET, "lives at haddock row"
    Model.create("m", encoder=sentences).ingest(week)
    Path("ids.txt").write_text("w1-1\nnobody\n")
    assert "no row for 2 ids: w1-1; nobody" in desk.refused("forget m --ids ids.txt")
    Path("ids.txt").write_text("500\n")
    assert "Forgot 1 row" in desk("forget m --ids ids.txt")
    assert "Nothing was changed" in desk("forget m --ids ids.txt")
    week.loc[[1], ["Ticket"]].to_csv("ids.csv", index=False)
    assert "Forgot 1 row" in desk("forget m --ids ids.csv")
    assert found(b"quaggleby", b"haddock") == []


@pytest.mark.filterwarnings("ignore:.*other content")
def test_a_row_id_names_one_of_the_rows_that_share_an_id(support, desk):
    support.ingest(tickets(range(3), 2)[:1].assign(Ticket="w1-0"))
    with pytest.warns(UserWarning, match="1 rows with the same ids have other content"):
        support.forget(support.export().row_id[:1])
    assert support.export().item.tolist().count("w1-0") == 1


def test_rows_that_the_model_only_put_in_the_cache_go_too(sentences, desk):
    texts = [f"{SECRET} {n}" for n in range(3)]
    model = Model.create("m", tickets(range(3), 0), label_column="topic", encoder=sentences, keep=2)
    for n, text in enumerate(texts):
        pd.DataFrame({"text": [text]}).to_csv(f"{n}.csv", index=False)
    model.predict("0.csv")
    model.ingest("1.csv")
    model.rollback()
    embed("2.csv", sentences)
    for name in "abc":
        model.rename(0, name)
    assert all(found(digest(each)) for each in texts)
    model = Model.open(shutil.move("m", "moved"))
    model.forget(before="2000-01-01")
    assert [bool(found(digest(each)[:8])) for each in texts] == [False, False, True]


def statistics(snapshot):
    tensors = load_file(f"m/snapshot-{snapshot:06d}/tensors.safetensors")
    return {key: each for key, each in tensors.items() if each.shape[-1:] == (24,)}


@pytest.mark.parametrize("rows", [1, 2, 30])
@few_labels
def test_no_statistic_gives_a_forgotten_row_back(desk, rows):
    x, labels = blobs(range(4), rows)
    x[:, 23] = 0
    x[0, 23] = 0.5
    (model := Model.create("m", x, labels=labels)).rename(1, "other")
    assert statistics(1)["memory.means"][:, 23].any()
    said = str(model.forget(model.rows().row_id[:1]))
    assert ("until you label some" in said) == (rows == 1)
    for snapshot in (1, 2, 3):
        tensors = statistics(snapshot)
        if rows == 30:
            del tensors["strategy.axes"], tensors["novelty.damping"]
        assert all(np.abs(each[..., 23]).max(initial=0) < 2e-3 for each in tensors.values())
    later, truth = blobs(range(4), 5, seed=1)
    is_right = model.predict(later).class_id == truth
    assert is_right[(truth != labels[0]) | (rows > 1)].all()
    model.ingest(later)


def test_a_row_that_came_alone_is_not_the_difference_of_two_snapshots(opened):
    row = np.eye(24)[[0]] + 0.5 * np.eye(24)[23]
    opened.label(row, as_class="c0")
    opened.forget(before="2100-01-01")
    before, after = (statistics(n)["memory.means"] for n in (2, 3))
    np.testing.assert_allclose(before, after, atol=1e-4)
    assert opened.predict(np.eye(24)[:5]).class_id.tolist() == [*range(5)]


@few_labels
def test_a_model_goes_on_after_all_its_few_rows_are_forgotten(desk):
    model = Model.create("m", np.eye(24)[:2], labels=["a", "b"])
    model.forget(before="2100-01-01")
    assert model.predict(np.eye(24)[:2]).class_id.tolist() == [-1, -1]
    model.ingest(blobs([5], 3)[0])
    model.label(np.eye(24)[[7]], as_class="b")
    assert model.predict(np.eye(24)[[7]] + 0.01).class_name[0] == "b"


def test_a_forget_that_was_cut_off_says_so_until_it_is_completed(support, desk, monkeypatch):
    Path("ids.txt").write_text("w1-0\n")
    text = support.export().text[0].encode()
    with monkeypatch.context() as patch:
        patch.setattr("shutil.rmtree", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
        assert desk.attempt("forget m --ids ids.txt")[0] == 1
    assert "A forget was cut off, and has hidden 1 row" in desk("status m")
    assert found(text)
    assert "Forgot 1 row, whose erasing had been cut off" in desk("forget m --ids ids.txt")
    assert "cut off" not in desk("status m")
    assert found(text) == []
