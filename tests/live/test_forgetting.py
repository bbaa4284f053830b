import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neotaxa import Engine, Model, embed
from neotaxa.encoders.contents import digest

from desks import files_in, tickets
from worlds import few_labels, settings_for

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
    assert Engine.load("m").memory.means.equal(before)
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
    model = Model.create("m", first, encoder=sentences, id_column="ticket")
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
