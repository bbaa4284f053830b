"""Benchmark datasets, as their own archives unpack."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from neotaxa.base.errors import InputError, need
from neotaxa.data.folders import entries, files_under, is_image, read_image_folder
from neotaxa.data.source import Row, Source
from neotaxa.data.text_files import text_file

CIFAR_FOLDERS = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}
_SOLUTION = "LOC_val_solution.csv"
_SYNSETS = "LOC_synset_mapping.txt"
_KAGGLE = Path("ILSVRC/Data/CLS-LOC")


def read_cifar(name: str, root: Path, download: bool = False) -> Source:
    """CIFAR from the folder that holds its unpacked archive.

    The archive is pickled; torchvision checks each file's published hash before it opens one.
    """
    dataset = getattr(need("torchvision.datasets", "images"), name.upper())
    rows, image = [], need("PIL.Image", "images").fromarray
    for part in ("train", "test"):
        try:
            found = dataset(root, train=part == "train", download=download)
        except (OSError, RuntimeError) as error:
            cause = f"cannot download {name} ({error})" if download else f"{root} is damaged"
            raise InputError(f"{cause}; pass --data with {CIFAR_FOLDERS[name]}, unpacked") from None
        rows += [
            Row(f"{part}/{index}", image(pixels), str(label), part)
            for index, (pixels, label) in enumerate(zip(found.data, found.targets, strict=True))
        ]
    return Source("images", rows, {str(label): word for label, word in enumerate(found.classes)})


def layout_of(root: Path) -> Callable[[Path], Source] | None:
    """The reader for a folder that has the files of a known dataset."""
    for name, folder in CIFAR_FOLDERS.items():
        if root.resolve().name == folder:
            return lambda root: read_cifar(name, root.resolve().parent)
        if (root / folder).is_dir():
            return lambda root: read_cifar(name, root)
    markers = {
        "val/val_annotations.txt": _tiny_imagenet,
        "train_test_split.txt": _cub,
    }
    if found := next((read for name, read in markers.items() if (root / name).is_file()), None):
        return found
    return _imagenet if _imagenet_home(root) else None


def _tiny_imagenet(root: Path) -> Source:
    """Its `test` has no labels, so the papers score on `val`."""
    val_labels = _pairs(root / "val/val_annotations.txt")
    rows = []
    for folder, part in (("train", "train"), ("val", "test")):
        for path in filter(is_image, files_under(root / folder)):
            relative = path.relative_to(root)
            label = relative.parts[1] if part == "train" else val_labels.get(path.name, "")
            rows.append(Row(relative.as_posix(), path, label.partition("\t")[0], part))
    return Source("images", rows, _first_synonyms(root / "words.txt"))


def _cub(root: Path) -> Source:
    """Classes are folders such as `001.Black_footed_Albatross`."""
    is_training, rows = _pairs(root / "train_test_split.txt"), []
    for number, name in _pairs(root / "images.txt").items():
        if number not in is_training:
            raise InputError(f"{root / 'train_test_split.txt'} does not list image {number}")
        part = "train" if is_training[number] == "1" else "test"
        rows.append(Row(f"images/{name}", root / "images" / name, name.partition("/")[0], part))
    return Source("images", rows, {row.label: row.label.split(".", 1)[-1] for row in rows})


def _imagenet_home(root: Path) -> Path | None:
    """The folder with ImageNet's tables: `root`, or one above it if `root` is its `val`."""
    if (root / _SYNSETS).is_file() or (root / _SOLUTION).is_file():
        return root
    root = root.absolute()
    above = root.parents[: len(_KAGGLE.parts) + 1]
    home = next((each for each in above if (each / _SOLUTION).is_file()), None)
    if home is None:
        return None
    listed = _pairs(home / _SOLUTION, ",")
    return home if any(is_image(f) and f.stem in listed for f in entries(root)[1]) else None


def _imagenet(root: Path) -> Source:
    """Class folders in `train` and `val`; or as Kaggle packs it, with `val` labelled by a table."""
    home = _imagenet_home(root) or root
    source = read_image_folder(root / _KAGGLE if (root / _KAGGLE).is_dir() else root)
    boxes = _pairs(home / _SOLUTION, ",") if (home / _SOLUTION).is_file() else {}
    is_one_part = len({row.part for row in source.rows}) == 1  # A scenario then makes its own.
    rows = [
        row._replace(
            label=row.label or boxes.get(row.content.stem, "").strip('" ').partition(" ")[0],
            part="" if is_one_part else row.part,
        )
        for row in source.rows
    ]
    left = [file for file in source.left_out if file.name not in (_SOLUTION, _SYNSETS)]
    return replace(source, rows=rows, words=_first_synonyms(home / _SYNSETS), left_out=left)


def _first_synonyms(path: Path) -> dict[str, str]:
    pairs = _pairs(path) if path.is_file() else {}
    return {code: words.partition(",")[0] for code, words in pairs.items()}


def _pairs(path: Path, separator: str | None = None) -> dict[str, str]:
    """Each line's first word, and the rest."""
    with text_file(path) as file:
        lines = (line.strip().split(separator, 1) for line in file)
        return {cells[0]: cells[1] for cells in lines if len(cells) == 2}
