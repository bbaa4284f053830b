import numpy as np
import pytest
import torch

from neotaxa import InputError
from neotaxa.data.dataset import Dataset

X = np.eye(4) + 0.1


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "d.npz", **({"features": X, "labels": [0, 2, 2, 1]} | arrays))
    return tmp_path / "d.npz"


def test_class_names_and_split_are_read_in_any_case(tmp_path):
    path = saved(
        tmp_path, class_names=["a", "b", "c"], Split=[b"Train", b"TEST ", b"train", b"test"]
    )
    dataset = Dataset.read(path)
    assert dataset.names_of(np.arange(4)) == ["a", "c", "c", "b"]
    assert dataset.is_test.tolist() == [False, True, False, True]


def test_classes_that_share_a_name_stay_apart():
    names = Dataset.from_arrays(X, [0, 1, 2, 2], class_names=["crane", "crane", "dog"]).names
    assert names == ("crane (0)", "crane (1)", "dog")


def test_the_lowest_int8_value_is_no_zero_row():
    assert Dataset.from_arrays(np.array([[-128, 0]], np.int8), [0]).features.dtype == np.int8


def test_tensors_are_accepted():
    features = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    assert Dataset.from_arrays(features, torch.tensor([5, 5, 9, 9])).labels == (5, 9)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": [0, 1]}, "2 labels for 4 rows"),
        ({"features": X * [[1], [1], [np.nan], [1]]}, "row 2 of 'features' in .* has NaN"),
        ({"features": X * [[1], [0], [1], [1]]}, "row 1 of 'features' in .* is all zeros"),
        ({"labels": np.array([0, "a", 1, 2], dtype=object)}, "dtype=str"),
        ({"split": ["train", "val", "test", "test"]}, "row 1 has 'val'"),
        ({"class_names": ["a", "b"]}, "label 2 is no position"),
        ({"views": np.ones((4, 2, 3))}, r"views must have shape \(4, V, 4\)"),
    ],
)
def test_a_bad_array_is_named_with_its_file(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message) as refusal:
        Dataset.read(saved(tmp_path, **arrays))
    assert "d.npz" in str(refusal.value)


def test_files_that_are_no_dataset_are_refused(tmp_path):
    np.savez(tmp_path / "x.npz", x=X)
    (tmp_path / "cut.npz").write_bytes(saved(tmp_path).read_bytes()[:200])
    for name, message in [("x", "no 'features'"), ("cut", "cut short"), ("gone", "no data file")]:
        with pytest.raises(InputError, match=message):
            Dataset.read(tmp_path / f"{name}.npz")
