import io
import time
import zipfile

import pillow_heif
import pytest

from neotaxa import Model

from models import picture, write_pictures

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Unflagged(zipfile.ZipInfo):
    """As `zip` and macOS write a name: in UTF-8, without the flag that says so."""

    encoding = "utf-8"

    def _encodeFilenameFlags(self):  # noqa: N802
        return self.filename.encode(self.encoding), self.flag_bits


@pytest.fixture
def model(vision, tmp_path):
    write_pictures(tmp_path / "first", ["a/1.png", "b/1.png"])
    return Model.create(tmp_path / "m", tmp_path / "first", encoder=vision, strategy="frozen")


def labelled(client, *names):
    """The result of uploading a zip with a picture under each of these names."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number, name in enumerate(names, 10):
            if name.endswith(".HEIC"):
                pillow_heif.from_pillow(picture(number)).save(content := io.BytesIO())
            else:
                picture(number).save(content := io.BytesIO(), "PNG")
            archive.writestr(Unflagged(name), content.getvalue())
    client.post("/api/upload?name=a.zip&use=label", content=packed.getvalue()).raise_for_status()
    while (job := client.get("/api/upload").json())["state"] == "running":
        time.sleep(0.02)
    assert job["state"] == "done", job
    return job["result"]


def new_classes(model):
    rows = Model.open(model.folder).rows()
    return sorted(name for name in rows.class_name if name not in ("a", "b"))


def test_heic_photos_are_read_and_each_file_that_is_not_is_named(client, model):
    junk = ["__MACOSX/cat/._1.png", "cat/.DS_Store", "cat/Thumbs.db"]
    result = labelled(client, "cat/1.png", "cat/2.HEIC", "cat/2.MOV", "cat/3.jxl", *junk)
    assert new_classes(model) == ["cat", "cat"]
    (said,) = (each for each in result["warnings"] if "left out" in each)
    assert said == "a.zip: left out 2 files of another format: cat/2.MOV; cat/3.jxl"
    for row_id in Model.open(model.folder).rows().row_id:
        assert client.get(f"/api/rows/{row_id}/thumbnail").content[8:12] == b"WEBP"


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_folders_name_arrives_as_it_was_written(client, model, monkeypatch, encoding):
    monkeypatch.setattr(Unflagged, "encoding", encoding)
    from_a_mac = "cafe\N{COMBINING ACUTE ACCENT}" if encoding == "utf-8" else "café"
    labelled(client, "café/1.png", f"{from_a_mac}/2.png")
    assert new_classes(model) == ["café", "café"]


def test_the_folder_around_the_classes_is_none(client, model):
    labelled(client, "photos/dolphin/1.png", "photos/dolphin/2.png")
    assert new_classes(model) == ["dolphin", "dolphin"]


def test_backslashes_part_folders_and_no_image_replaces_its_namesake(client, model):
    labelled(client, "cat\\1.png", "cat/1.png", "./cat/1.png", "dog\\1.png")
    assert new_classes(model) == ["cat", "cat", "cat", "dog"]
