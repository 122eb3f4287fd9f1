import struct
import time
import unicodedata
import zlib
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cil_jax import InputError
from cil_jax.data import folders, pictures, pixel_budget
from cil_jax.data.augment import Transform
from tests import photos

COLOUR = photos.picture("dog", 0)
GREY, FEW = COLOUR.convert("L"), COLOUR.quantize(16)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    COLOUR.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=98, subsampling=0)


def with_odd_tag(path):
    """The rotation, and a resolution that is text where a fraction belongs."""
    entries = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    COLOUR.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def white_icon(path):
    icon = Image.new("RGBA", GREY.size, "white")
    icon.putalpha(GREY.point(lambda level: 255 * (level > 95)))
    icon.save(path)


def as_an_iphone_does(path):
    """Stored on its side, with the rotation both in the container and in the EXIF."""
    exif = Image.Exif()
    exif[0x0112] = 6
    on_its_side = COLOUR.transpose(Image.Transpose.ROTATE_90)
    pillow_heif.from_bytes("RGB", on_its_side.size, on_its_side.tobytes()).save(
        path, quality=-1, chroma=444, exif=exif.tobytes()
    )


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
        ("ten bits.tif", Image.fromarray(np.asarray(GREY, np.uint16) * 4).save, GREY, 1),
        ("twelve bits.png", Image.fromarray(np.asarray(GREY, np.uint16) * 16).save, GREY, 1),
        ("odd tag.png", with_odd_tag, COLOUR, 0),
        ("white icon.png", white_icon, GREY.point(lambda level: 255 * (level > 95)), 0),
        ("IMG_1.HEIC", as_an_iphone_does, COLOUR, 6),
        ("scan.jp2", COLOUR.save, COLOUR, 0),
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


def test_pillows_limit_is_raised_only_while_a_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    COLOUR.save(tmp_path / "large.tif")
    assert (pictures.decode(tmp_path / "large.tif", 64).size, Image.MAX_IMAGE_PIXELS) == (COLOUR.size, 100)


def test_the_threads_share_one_budget_and_a_larger_picture_goes_alone():
    held, seen = [], []

    def hold(share):
        with pixel_budget.room_for(int(share * pixel_budget.BUDGET)):
            held.append(share)
            time.sleep(0.02)
            seen.append(list(held))
            held.remove(share)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(hold, [0.4, 0.4, 2, 0.4, 0.4, 2, 0.4, 0.4]))
    assert all(sum(shares) <= 1 or shares == [2] for shares in seen)
    assert max(map(len, seen)) == 2


def test_sixteen_bit_colour_that_would_come_out_black_is_named(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    def png(values):
        rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", *COLOUR.size, 16, 2, 0, 0, 0))
        return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")

    np.testing.assert_array_equal(pictures.decode(png(np.asarray(COLOUR, int) * 257), 64), COLOUR)
    with pytest.raises(InputError, match="only the low bits"):
        pictures.decode(png(np.asarray(COLOUR, int) * 4), 64, "ten bits")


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


@given(
    st.sampled_from([(9, 31), (40, 33), (16, 16)]),
    st.sampled_from(["linear", "cubic"]),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_exported_crop_is_pillows(shape, interpolation, whole_frame, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(1, *shape, 3), dtype=np.uint8)
    transform = Transform(16, centre=0.875, interpolation=interpolation, whole_frame=whole_frame)
    ours = np.rint(255 * jax.jit(Transform.cut_arrays, static_argnums=0)(transform, pixels)[0])
    gaps = np.abs(ours - transform.cut(Image.fromarray(pixels[0])))
    assert gaps.max() <= 1
    assert gaps.mean() < 0.05
