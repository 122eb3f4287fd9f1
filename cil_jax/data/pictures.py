"""Image files as people have them: telling them from other files, and decoding them."""

import errno
import functools
import io
import math
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageStat

from cil_jax.core.errors import InputError
from cil_jax.data.pixel_budget import MAX_PIXELS, raised_limit, room_for

Source = Path | bytes | Image.Image

# Pillow knows more formats, but some start other programs, and others have signatures that a text file can match.
_UNMISTAKABLE = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "JPEG2000", "BMP")
_FORMATS = (*_UNMISTAKABLE, "TIFF", "PPM")
# Most are TIFF files, of which Pillow would read only the small preview.
_RAW = re.compile(r"\.(dng|nef|nrw|cr[23w]|arw|raf|orf|rw2|pef|srw)", re.IGNORECASE)
# Those from `jxl` on are here so that such a picture is reported as unreadable, and not passed over like a note.
_SUFFIXES = re.compile(
    r"\.(jpe?g|jpe|jfif|png|webp|gif|avif|bmp|tiff?|p[pgb]m|hei[cf]|hif|jp2|j2k|jxl|exr|tga|dcm)", re.IGNORECASE
)
# A file that cannot be opened may be a picture, so it is reported and not passed over.
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE)
_KEPT_PIXELS = 4_000_000
_CAMERA_BITS = (8, 10, 12, 14, 16)
_NEARLY_WHITE, _NEARLY_BLACK = 240, 16


def is_picture(path: Path) -> bool:
    """Whether a file has an image's suffix or, failing that, an image's first bytes."""
    if _SUFFIXES.fullmatch(path.suffix) or _RAW.fullmatch(path.suffix):
        return True
    if not path.is_file():
        return False
    _add_heif()
    try:
        with raised_limit():
            Image.open(path, formats=_UNMISTAKABLE).close()
    except Image.DecompressionBombError:
        return True
    except Exception as error:  # Each format's parser raises its own kinds.
        return getattr(error, "errno", None) in _UNREADABLE
    return True


def decode(source: Source, detail: int, name: str = "") -> Image.Image:
    """A picture as 8-bit RGB, upright, and with nothing transparent.

    Args:
        detail: A large picture may come at a fraction of its size that leaves at least this many pixels a side.
        name: For the error, where the source is not a path.
    """
    name, too_large = name or str(source), f"it has more than {MAX_PIXELS:,} pixels"
    try:
        with raised_limit(), _opened(source) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            if image is not source:
                image.draft(None, (detail, detail))
            with room_for(image.width * image.height):
                small = _reduced(_in_8_bits(image), detail)
                orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
                if image is not source:
                    image.close()  # Frees the pixels before another thread is given their room.
        return _upright(_opaque(small), orientation)
    except Image.UnidentifiedImageError:
        cause = f"it is not an image in one of the formats {', '.join(_FORMATS)}"
    except Image.DecompressionBombError:
        cause = too_large
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(f"cannot read {name}: {cause}")


@functools.cache
def _add_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _opened(source: Source) -> AbstractContextManager[Image.Image]:
    if isinstance(source, Image.Image):
        return nullcontext(source)
    if isinstance(source, Path) and _RAW.fullmatch(source.suffix):
        raise ValueError("it is a camera's raw file; export it as JPEG")
    _add_heif()
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)


def _in_8_bits(image: Image.Image) -> Image.Image:
    """As L, RGB or RGBA."""
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, which do not say what is white")
    if image.mode.startswith("I"):
        return _scaled_grey(np.asarray(image))
    if _has_16_bit_colour(image) and 0 < max(high for _, high in ImageStat.Stat(image).extrema[:3]) < _NEARLY_BLACK:
        raise ValueError("its colours use only the low bits of 16, which the decoder drops; save it with 8 bits")
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _has_16_bit_colour(image: Image.Image) -> bool:
    return isinstance(image, ImageFile.ImageFile) and any(";16" in str(tile.args) for tile in image.tile)


def _scaled_grey(values: np.ndarray) -> Image.Image:
    """A camera writes its 10, 12 or 14 bits into 16. White is the top of the fewest bits that hold every value."""
    values = values.clip(0, 65535) if values.itemsize > 2 else values
    bits = next(bits for bits in _CAMERA_BITS if int(values.max()) < 2**bits)
    levels = np.rint(np.linspace(0, 255, 2**bits)).astype(np.uint8)
    return Image.fromarray(levels[values])


def _reduced(image: Image.Image, detail: int) -> Image.Image:
    """A new image, of a few million pixels at most where `detail` allows."""
    wanted = math.ceil(math.sqrt(image.width * image.height / _KEPT_PIXELS))
    return image.reduce(max(min(wanted, min(image.size) // detail), 1))


def _opaque(image: Image.Image) -> Image.Image:
    """Laid on white, or on black if it would not show on white."""
    if image.mode == "RGBA":
        visible = ImageStat.Stat(image.convert("L"), mask=image.getchannel("A"))
        ground = "black" if visible.count[0] and visible.mean[0] > _NEARLY_WHITE else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    """Pillow writes the other tags anew as it turns a picture, and fails on an odd one. So it is shown no other."""
    image.info = {}
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image
