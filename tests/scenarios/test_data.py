"""Scenarios on raw data, and the presets that need it."""

import numpy as np
import pytest

from neotaxa import InputError, Scenario, embed, run
from neotaxa.cli import main
from neotaxa.scenarios.scenario import plan_of

from models import picture
from worlds import Scripted, blobs, few_labels, proposing


def synthetic(tmp_path, classes, train, test=2):
    sizes = np.broadcast_to(train, classes) + test
    labels = np.arange(classes).repeat(sizes)
    split = np.concatenate([["test"] * test + ["train"] * (size - test) for size in sizes])
    np.savez(tmp_path / "d.npz", features=np.ones((len(labels), 1)), labels=labels, split=split)
    return tmp_path / "d.npz"


@pytest.mark.parametrize(
    ("preset", "classes", "train", "sizes", "first_new"),
    [
        (
            "tinyimagenet",
            200,
            500,
            [40_000, 10_500, 11_000, 11_500, 12_000, 12_500],
            [126, 186, 102],
        ),
        ("tinyimagenet-10-stages", 200, 500, [40_000, *range(6500, 9000, 250)], [126, 186, 102]),
        ("imagenet100", 100, 1300, [52_000, 13_000, 13_600, 14_200, 14_800, 15_400], [78, 61, 60]),
        ("imagenet100", 100, 800, [32_000, 11_000, 11_600, 12_200, 12_800, 13_400], [78, 61, 60]),
        ("cub", 200, 30, [2400, 1000, 1100, 1200, 1300, 1400], [52, 170, 3]),
        ("cifar100-10-stages", 100, 500, [20_000, *range(3250, 4500, 125)], [78, 61, 60]),
        ("cifar10", 10, 5000, [20_000, 5250, 5500, 5750, 6000, 6250], [5]),
        ("one-stage", 10, 50, [125, 375], [5, 6, 7]),
    ],
)
def test_presets_have_their_published_sizes_and_orders(
    tmp_path, preset, classes, train, sizes, first_new
):
    stages = plan_of(Scenario.load(preset, synthetic(tmp_path, classes, train))).stages()
    assert [len(stage.rows) for stage in stages] == sizes
    assert list(stages[1].introduced[:3]) == first_new


def test_imagenet100_picks_its_classes_from_the_whole_set(tmp_path):
    scenario = Scenario.load("imagenet100", synthetic(tmp_path, 1000, 10))
    assert plan_of(scenario).dataset.names[:8] == ("1", "14", "27", "31", "45", "55", "77", "103")
    assert len(plan_of(scenario).dataset.features) == 1200
    with pytest.raises(InputError, match="data's 300 classes"):
        Scenario.load("imagenet100", synthetic(tmp_path, 300, 10))


@pytest.mark.parametrize(
    ("classes", "counts"),
    [(2, [1, 1]), (3, [2, 1]), (10, [5, 1, 1, 1, 1, 1]), (196, [98, 20, 19, 20, 19, 20])],
)
def test_the_folder_preset_cuts_any_number_of_classes(tmp_path, classes, counts):
    stages = plan_of(Scenario.load("folder", synthetic(tmp_path, classes, 10))).stages()
    assert [len(stage.introduced) for stage in stages] == counts


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"initial_classes": 3}, "all counts or all shares"),
        ({"initial_classes": 0.9}, "add up to 1.4"),
        ({"views": 2}, "--views is for images or texts"),
    ],
)
def test_keys_that_do_not_fit_are_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        Scenario.load("folder", synthetic(tmp_path, 10, 10), **keys)


def test_one_stage_is_scored_on_the_stages_own_assignments():
    keys = {"initial_classes": 2, "new_classes": [2], "new_rows": 5, "old_rows": 5}
    scenario = Scenario.from_arrays(*blobs(range(4), 40), scored_on="stream", **keys)
    assert run(scenario, proposing([-1] * 20)).summary.final.all == 0

    def old_only(stage, memory):
        axes = stage.features.argmax(1)
        return proposing(axes.where(axes < 2, -1).tolist()).script(stage, memory)

    summary = run(scenario, Scripted(old_only)).summary
    assert (summary.final.all, summary.final.old, summary.final.new) == (50, 100, 0)
    assert summary.stages[1].stream == 50


@few_labels
def test_the_command_line_runs_on_a_table_as_on_its_embeddings(tmp_path, sentences, capsys):
    words = ["cat", "dog", "bird", "card"]
    lines = [f"{word} {word} {word} {n} {word},{word}\n" for word in words for n in range(10)]
    (tmp_path / "t.csv").write_text("Body,label\n" + "".join(lines))
    (tmp_path / "words.txt").write_text("\n".join([*words, "money", "fee"]))
    reading = ["--text-column", "body", "--encoder", str(sentences)]

    def command(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        return caught.value.code, *capsys.readouterr()

    code, out, _ = command("embed", tmp_path / "t.csv", "--out", tmp_path / "new/t.npz", *reading)
    assert (code, "40 rows of width 24" in out) == (0, True)
    common = [
        "run",
        "folder",
        "--strategy",
        "tpobge",
        "--true-count",
        "--vocabulary",
        tmp_path / "words.txt",
    ]
    for name, data in {
        "raw": [tmp_path / "t.csv", *reading],
        "npz": [tmp_path / "new/t.npz"],
    }.items():
        code, out, _ = command(*common, "--out", tmp_path / name, "--data", *data)
        assert (code, "Anchors      vocabulary" in out) == (0, True)
    raw, npz = (np.load(tmp_path / name / "predictions/stage-2.npz") for name in ("raw", "npz"))
    assert (raw["confidence"] == npz["confidence"]).all()

    code, _, error = command(*common, "--data", tmp_path / "new/t.npz", "--encoder", "other/model")
    assert (code, error.count("\n"), "a different encoder" in error) == (2, 1, True)
    assert command("embed", tmp_path / "t.csv", "--out", tmp_path / "t.csv")[0] == 2


def test_raw_data_that_cannot_work_is_refused_before_it_is_embedded(tmp_path, sentences):
    (tmp_path / "t.csv").write_text("text,label\na,x\nb,y\n")
    (tmp_path / "bare.csv").write_text("text\na\nb\n")
    with pytest.raises(InputError, match="needs 77 classes, but the data has 2"):
        Scenario.load("banking77", tmp_path / "t.csv", encoder="never/loaded")
    with pytest.raises(InputError, match="no label column"):
        Scenario.load("folder", tmp_path / "bare.csv", encoder="never/loaded")
    assert plan_of(Scenario.load("folder", embed(tmp_path / "t.csv", sentences))).dataset.names == (
        "x",
        "y",
    )


def test_cifar_is_downloaded_through_torchvision_when_no_data_is_given(vision, monkeypatch):
    calls = []

    class Download:
        classes = tuple("jihgfedcba")

        def __init__(self, root, train, download):
            calls.append((root.name, train, download))
            self.targets = list(range(10)) * (3 if train else 1)
            self.data = [np.asarray(picture(n + 99 * train)) for n in range(len(self.targets))]

    monkeypatch.setattr("torchvision.datasets.CIFAR10", Download)
    dataset = plan_of(Scenario.load("cifar10", encoder=vision)).dataset
    assert calls == [("datasets", True, True), ("datasets", False, True)]
    assert (dataset.names, dataset.is_test.sum()) == (Download.classes, 10)

    def offline(*arguments, **keys):
        raise OSError("no route")

    monkeypatch.setattr("torchvision.datasets.CIFAR100", offline)
    with pytest.raises(InputError, match=r"cannot download cifar100 \(no route\); pass --data"):
        Scenario.load("cifar100")
