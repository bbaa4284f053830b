import base64
import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image

from neotaxa.encoders.contents import opened
from neotaxa.encoders.embedder import Embedder
from neotaxa.encoders.lookup import encoder_for
from neotaxa.encoders.losses import Losses
from neotaxa.encoders.options import EncoderOptions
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


@pytest.mark.parametrize("side", [1, 3])
@pytest.mark.parametrize(
    ("pixels", "hot"),
    [
        ((GREY / 255 * 1023).astype(np.uint16), 65_535),
        ((GREY / 255 * 1023).astype(np.uint16), 1100),
        ((GREY / 255).astype(np.float32), 1e30),
        ((GREY / 255).astype(np.float32), -9999),
        ((GREY / 255 * 9).astype(np.float32), 500),
        ((GREY / 255 * 4095 - 1024).astype(np.int32), -(2**31)),
    ],
)
def test_a_hot_pixel_leaves_the_rest_of_a_deep_image_as_it_is(pixels, hot, side):
    spoilt, expected = pixels.copy(), GREY.copy()
    spoilt[40 : 40 + side, :side], expected[40 : 40 + side, :side] = hot, 255 * (hot > 0)
    assert_looks_like(opened(Image.fromarray(spoilt)), expected)


def test_and_of_a_deep_colour_image(tmp_path):
    pixels, expected = (COLOUR / 255 * 4095).round(), COLOUR.copy()
    pixels[5, 5], expected[5, 5] = 65_535, 255
    (tmp_path / "a").write_bytes(colour_png(pixels))
    assert_looks_like(opened(tmp_path / "a"), expected)


def test_a_small_bright_object_is_no_hot_pixel():
    pixels = np.full((96, 96), 2570, np.uint16)
    pixels[:5, :5] = 51_400
    assert_looks_like(opened(Image.fromarray(pixels)), pixels / 257)


def test_a_heic_photo_is_upright_and_has_a_thumbnail(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    photo = Image.fromarray(GREY[:, :64].astype(np.uint8)).convert("RGB")
    pillow_heif.from_pillow(photo).save(tmp_path / "a.HEIC", exif=exif.tobytes(), quality=95)
    upright = np.asarray(opened(tmp_path / "a.HEIC").convert("L"))
    assert np.abs(upright - np.rot90(GREY[:, :64], -1)).mean() < 3
    assert Card("a", "", ["a.HEIC"], str(tmp_path)).examples()[0][1]


def test_a_dark_8_bit_image_stays_dark(tmp_path):
    Image.fromarray((COLOUR // 8).astype(np.uint8)).save(tmp_path / "a.tif")
    assert_looks_like(opened(tmp_path / "a.tif"), COLOUR // 8)


def test_a_model_from_before_keeps_its_reading_of_a_hot_pixel_and_its_own_cache(vision, tmp_path):
    pixels = (GREY / 255 * 1023).astype(np.uint16)
    pixels[0, 0] = 65_535
    Image.fromarray(pixels).save(hot := tmp_path / "hot.png")
    Image.fromarray((pixels / 257).round().astype(np.uint8)).save(dark := tmp_path / "dark.png")

    def rows(version):
        embedder = Embedder(EncoderOptions(encoder=vision), "images", version=version)
        return embedder.embed([hot, dark], losses := Losses()).features, [*losses.others.values()]

    (before, warned), (now, unwarned) = rows(Version(extraction=2)), rows(Version())
    np.testing.assert_allclose(before[0], before[1], atol=1e-6)
    assert not np.allclose(now[0], now[1], atol=1e-2)
    assert (warned, unwarned) == ([1], [])
    assert not Version(extraction=2, is_corrected=True).contradicts(Version(is_corrected=True))


def test_the_first_extraction_reads_as_it_did_and_warns_where_that_differs():
    first = encoder_for("images", None, torch.device("cpu"), None, Version(extraction=1))
    losses = Losses()
    images = (Image.fromarray((GREY * times).astype(np.uint16)) for times in (64, 257))
    dark, full = (first.opened(each, losses) for each in images)
    assert_looks_like(dark, GREY / 4)
    assert_looks_like(full, GREY)
    with pytest.warns(UserWarning, match="^1 images of over 8 bits were read too dark"):
        losses.warn(first.name)
