import pytest

from neotaxa import InputError
from neotaxa.data.options import EmbedOptions
from neotaxa.data.rows import read_source
from neotaxa.data.source import in_natural_order


def listed(root, files, at=""):
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    source = read_source(root / at, EmbedOptions())
    return [(row.item, source.words.get(row.label, row.label), row.part) for row in source.rows]


def test_subfolders_are_classes_and_hidden_or_system_files_are_not_images(tmp_path):
    junk = [".git/a.png", "cat/._1.png", "cat/Thumbs.db", "__MACOSX/cat/1.png", "desktop.ini"]
    files = ["cat/10.PNG", "cat/2.JPeG", "train/more/1.webp", *junk]
    assert listed(tmp_path, files) == [
        ("cat/2.JPeG", "cat", ""),
        ("cat/10.PNG", "cat", ""),
        ("train/more/1.webp", "train", ""),
    ]


@pytest.mark.parametrize("held", ["Test", "val"])
def test_train_and_test_folders_give_the_split(tmp_path, held):
    found = listed(tmp_path, ["archive/train/cat/1.png", f"archive/{held}/dog/1.png"])
    assert sorted(row[1:] for row in found) == [("cat", "train"), ("dog", "test")]


def test_val_stands_in_for_a_test_folder_without_classes(tmp_path):
    with pytest.warns(UserWarning, match="left out 1 unlabelled test rows"):
        found = listed(tmp_path, ["train/cat/1.png", "val/cat/1.png", "test/1.png"])
    assert found == [("train/cat/1.png", "cat", "train"), ("val/cat/1.png", "cat", "test")]


def test_a_flat_folder_has_no_labels_and_a_link_in_a_circle_is_read_once(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    assert listed(tmp_path, ["1.png"]) == [("1.png", "", "")]


@pytest.mark.parametrize(
    ("read", "left"),
    [
        (["train/a/1.png", "test/a/1.HEIC"], ["cover.png", "test/a/2.jxl"]),
        (["all/a/1.png", "all/b/1.png"], ["README", "docs/a.pdf", "all/a/1.mov"]),
        ([f"{d}/{c}/1.png" for d in "xy" for c in "ab"], ["cover.png", "x/a/1.cr3"]),
        (["a/1.png"], [*(f"a/{n}.xmp" for n in range(30)), "a/z.dng"]),
    ],
)
def test_files_that_are_left_out_are_named(tmp_path, read, left):
    with pytest.warns(UserWarning, match="left out") as caught:
        assert {row[0] for row in listed(tmp_path, read + left)} == {*read}
    said = " ".join(str(each.message) for each in caught)
    assert all(said.count(f" {name}") == 1 for name in left[:3] + left[-1:])


def test_so_are_those_beside_the_tables_of_a_split(tmp_path):
    with pytest.warns(UserWarning, match=r"left out 1 file beside its tables: more\.csv"):
        listed(tmp_path, dict.fromkeys(["train.csv", "more.csv"], "text\na\n"))


@pytest.mark.parametrize(
    "labels",
    [
        {"dolphin/1.png": "dolphin"},
        {"photos/dolphin/1.png": "dolphin"},
        {"a/b/dolphin/1.png": "dolphin"},
        {"photos/train/dolphin/1.png": "dolphin"},
        {"dolphin/train/1.png": "dolphin"},
        {"dolphin/images/1.png": "dolphin"},
        {"dolphin/1.png": "dolphin", "dolphin/more/1.png": "dolphin"},
        {"cover.png": "", "photos/cat/1.png": "cat", "photos/dog/1.png": "dog"},
        {"photos/cover.png": "", "photos/cat/1.png": "cat", "photos/dog/1.png": "dog"},
    ],
    ids=" ".join,
)
def test_a_lone_folder_is_a_class_only_if_it_wraps_none(tmp_path, labels):
    (tmp_path / "empty").mkdir()
    assert {item: label for item, label, _ in listed(tmp_path, [*labels])} == labels


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        listed(tmp_path, ["notes.txt"])


def test_tinyimagenet_is_scored_on_its_annotated_val_folder(tmp_path):
    files = {
        "tiny-imagenet-200/words.txt": "n01\tgoldfish, Carassius auratus\n",
        "tiny-imagenet-200/train/n01/images/n01_0.JPEG": "",
        "tiny-imagenet-200/train/n02/images/n02_0.JPEG": "",
        "tiny-imagenet-200/val/images/val_0.JPEG": "",
        "tiny-imagenet-200/val/val_annotations.txt": "val_0.JPEG\tn01\t0\t32\t44\t62\n",
        "tiny-imagenet-200/test/images/test_0.JPEG": "",
    }
    assert [row[1:] for row in listed(tmp_path, files)] == [
        ("goldfish", "train"),
        ("n02", "train"),
        ("goldfish", "test"),
    ]


def test_cub_takes_its_official_split(tmp_path):
    files = {
        "images.txt": "1 001.Black_Tern/a.jpg\n2 002.Sayornis/b.jpg\n",
        "train_test_split.txt": "1 0\n2 1\n",
    }
    assert listed(tmp_path, files) == [
        ("images/001.Black_Tern/a.jpg", "Black_Tern", "test"),
        ("images/002.Sayornis/b.jpg", "Sayornis", "train"),
    ]


def test_imagenet_as_kaggle_packs_it(tmp_path):
    files = {
        "LOC_synset_mapping.txt": "n01 tench, Tinca tinca\n",
        "LOC_val_solution.csv": "ImageId,PredictionString\nv1,n01 1 2 3 4\n",
        "ILSVRC/Data/CLS-LOC/train/n01/a.JPEG": "",
        "ILSVRC/Data/CLS-LOC/val/v1.JPEG": "",
        "ILSVRC/Data/CLS-LOC/test/t1.JPEG": "",
    }
    with pytest.warns(UserWarning, match="unlabelled test"):
        assert [row[1:] for row in listed(tmp_path, files)] == [
            ("tench", "train"),
            ("tench", "test"),
        ]


def test_a_cifar_folder_with_other_content_is_never_unpickled(tmp_path):
    with pytest.raises(InputError, match="is damaged"):
        listed(tmp_path, ["cifar-100-python/train"], at="cifar-100-python")


def test_the_split_may_lie_within_the_classes(tmp_path):
    found = listed(tmp_path, [f"{c}/{part}/1.png" for c in "ab" for part in ("train", "test")])
    assert [row[1:] for row in found] == [
        ("a", "test"),
        ("a", "train"),
        ("b", "test"),
        ("b", "train"),
    ]


def test_a_test_folder_of_one_nameless_subfolder_is_not_a_class(tmp_path):
    with pytest.warns(UserWarning, match="unlabelled test"):
        found = listed(tmp_path, ["zip/train/a/1.png", "zip/val/a/1.png", "zip/test/images/1.png"])
    assert found == [("zip/train/a/1.png", "a", "train"), ("zip/val/a/1.png", "a", "test")]


def test_the_order_that_numbers_classes_never_changes():
    names = ["", "01", "1", "2", "10", "B", "a", "a2", "a10", "a-1", "f", "z", "é", "\u0663", "猫"]
    assert in_natural_order(reversed(names)) == names
    ids = ["1234567890123456789", "987654321098765432", "9" * 5000]
    assert in_natural_order(reversed(ids)) == ids
