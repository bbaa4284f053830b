import base64
import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from neotaxa.encoders.contents import opened
from neotaxa.encoders.lookup import encoder_for
from neotaxa.encoders.losses import Losses
from neotaxa.report.cards import Card
from neotaxa.storage.encoder_version import Version

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 12, 3))
GREY = np.linspace(0, 255, 96 * 96).reshape(96, 96).round()


def assert_looks_like(image, expected):
    assert np.abs(np.asarray(image, float) - np.atleast_3d(expected)).max() <= 1


def colour_png(pixels):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    kind = 6 if pixels.shape[2] == 4 else 2
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", 12, 12, 16, kind, 0, 0, 0),
        b"IDAT": zlib.compress(rows),
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [*parts, b"IEND"], [*parts.values(), b""]))


def colour_tiff(pixels, pack=bytes):
    """Pillow writes no colour image of 16 bits."""
    data, method = pack(pixels.astype("<u2").tobytes()), 1 if pack is bytes else 8
    tags = {
        256: 12,
        257: 12,
        258: 16,
        259: method,
        262: 2,
        273: 122,
        277: 3,
        278: 12,
        279: len(data),
    }
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


@pytest.mark.parametrize(
    "pixels",
    [
        *((GREY / 255 * (2**bits - 1)).astype(np.uint16) for bits in (8, 10, 12, 14, 16)),
        *((GREY / 255 * white).astype(np.float32) for white in (1, 1.4, 9, 255, 260, 16_383)),
        (GREY / 255 * 4095 - 1024).astype(np.int32),
    ],
    ids=lambda pixels: f"{pixels.dtype}-{pixels.max():.1f}",
)
def test_a_deep_image_and_its_thumbnail_look_like_the_8_bit_one(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    assert_looks_like(opened(tmp_path / "a.tif"), GREY)
    ((_, address),) = Card("a", "", ["a.tif"], str(tmp_path)).examples()
    thumbnail = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
    assert np.abs(np.asarray(thumbnail.convert("L")) - GREY).mean() < 3


@pytest.mark.parametrize("bits", [10, 14, 16])
@pytest.mark.parametrize(
    "save",
    [
        colour_png,
        colour_tiff,
        lambda x: colour_tiff(x, zlib.compress),
        lambda x: colour_png(np.dstack([x, np.full((12, 12), 65_535)])),
    ],
)
def test_so_does_a_deep_colour_image(tmp_path, bits, save):
    (tmp_path / "a").write_bytes(save((COLOUR / 255 * (2**bits - 1)).round()))
    assert_looks_like(opened(tmp_path / "a"), COLOUR)


def test_a_dark_8_bit_image_stays_dark(tmp_path):
    Image.fromarray((COLOUR // 8).astype(np.uint8)).save(tmp_path / "a.tif")
    assert_looks_like(opened(tmp_path / "a.tif"), COLOUR // 8)


def test_the_first_extraction_reads_as_it_did_and_warns_where_that_differs():
    first = encoder_for("images", None, torch.device("cpu"), None, Version(extraction=1))
    losses = Losses()
    dark, full = (first.opened((GREY * times).astype(np.uint16), losses) for times in (64, 257))
    assert_looks_like(dark, GREY / 4)
    assert_looks_like(full, GREY)
    with pytest.warns(UserWarning, match="^1 images of over 8 bits were read too dark"):
        losses.warn(first.name)
