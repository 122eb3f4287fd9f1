import struct
import unicodedata
import zlib

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cil_jax import InputError
from cil_jax.data import folders, pictures
from cil_jax.data.augment import Transform
from tests import photos

COLOUR = photos.picture("dog", 0)
GREY, FEW = COLOUR.convert("L"), COLOUR.quantize(16)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    COLOUR.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=98, subsampling=0)


def with_hole(mode, hidden):
    pixels = np.array(COLOUR.convert("RGBA"))
    pixels[:9] = hidden
    return Image.fromarray(pixels).convert(mode)


@pytest.mark.parametrize(
    ("name", "save", "expected", "tolerance"),
    [
        ("turned.png", turned, COLOUR, 0),
        ("turned.tif", lambda path: COLOUR.rotate(90, expand=True).save(path, tiffinfo={0x0112: 6}), COLOUR, 0),
        ("TURNED.JPG", turned, COLOUR, 5),
        ("grey.png", GREY.save, GREY, 0),
        ("palette.gif", FEW.save, FEW, 0),
        ("hole.png", with_hole("RGBA", 0).save, with_hole("RGB", 255), 0),
        ("grey hole.png", with_hole("LA", 0).save, with_hole("L", 255), 0),
        ("cmyk.tif", COLOUR.convert("CMYK").save, COLOUR, 0),
        ("cmyk.jpg", lambda path: COLOUR.convert("CMYK").save(path, quality=98), COLOUR, 3),
        ("deep.png", Image.fromarray(np.asarray(GREY, np.uint16) * 257).save, GREY, 0),
        ("deep.pgm", Image.fromarray(np.asarray(GREY, np.uint16) * 257).save, GREY, 0),
        ("lossless.webp", lambda path: COLOUR.save(path, lossless=True), COLOUR, 0),
        ("wrong.jpg", lambda path: COLOUR.save(path, "PNG"), COLOUR, 0),
        ("wrong.txt", lambda path: COLOUR.save(path, "PNG"), COLOUR, 0),
        ("none", lambda path: COLOUR.save(path, "BMP"), COLOUR, 0),
    ],
)
def test_a_picture_is_the_same_however_it_was_saved(tmp_path, name, save, expected, tolerance):
    save(tmp_path / name)
    assert pictures.is_picture(tmp_path / name)
    decoded = np.asarray(pictures.decode(tmp_path / name, 64), int)
    np.testing.assert_allclose(decoded, np.asarray(expected.convert("RGB")), atol=tolerance)


def test_a_large_jpeg_is_decoded_smaller_and_cut_to_nearly_the_same_pixels(tmp_path):
    photos.picture("dog", 0, (1003, 750)).save(tmp_path / "large.jpg")
    transform = Transform(32, centre=0.875)
    small, whole = (pictures.decode(tmp_path / "large.jpg", detail) for detail in (transform.detail, 750))
    assert (small.height, whole.height) == (94, 750)
    np.testing.assert_allclose(transform.cut(small).astype(int), transform.cut(whole), atol=3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [18_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    COLOUR.save(path := tmp_path / "vast.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match=r"vast\.png: it has more than 300,000,000 pixels"):
        pictures.decode(path, 64)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("share", [0, 0.8])
def test_a_truncated_file_is_named(tmp_path, suffix, share):
    COLOUR.save(path := tmp_path / f"torn.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cannot read .*torn.{suffix}"):
        pictures.decode(path, 64)


def test_a_scan_finds_what_a_person_would_call_the_images(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café au lait")
    photos.folder(tmp_path, **{decomposed: 1, "猫": 2, "猫/2019": 1, "__MACOSX": 1, ".trash": 1, "猫/@eaDir": 1})
    for name, text in {"._0.png": "", "Thumbs.db": "\0", "notes.txt": "BMW, P1 and GIF87", "README": "P6\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / "猫" / name).write_text(text)
    (tmp_path / "猫" / "loop").symlink_to(tmp_path)
    found = {name: [str(p.relative_to(tmp_path)) for p in paths] for name, paths in folders.scan(tmp_path).items()}
    assert found == {"café au lait": [f"{decomposed}/0.png"], "猫": ["猫/0.png", "猫/1.png", "猫/2019/0.png"]}


@given(st.sampled_from([(9, 31), (40, 33), (16, 16)]), st.sampled_from(["linear", "cubic"]), st.integers(0, 99))
def test_the_exported_crop_is_pillows(shape, interpolation, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(1, *shape, 3), dtype=np.uint8)
    transform = Transform(16, centre=0.875, interpolation=interpolation)
    ours = np.rint(255 * jax.jit(Transform.cut_arrays, static_argnums=0)(transform, pixels)[0])
    gaps = np.abs(ours - transform.cut(Image.fromarray(pixels[0])))
    assert gaps.max() <= 1
    assert gaps.mean() < 0.05
