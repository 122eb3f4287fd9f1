"""Image files as people have them: telling them from other files, and decoding them."""

import errno
import io
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cil_jax.core.errors import InputError

MAX_PIXELS = 300_000_000

# Pillow knows more formats, but some start other programs, and others have signatures that a text file can match.
_UNMISTAKABLE = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP")
_FORMATS = (*_UNMISTAKABLE, "TIFF", "PPM")
# HEIC and JPEG XL are here so that such a photo is reported as unreadable, and not passed over like a note.
_SUFFIXES = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|gif|avif|bmp|tiff?|p[pgb]m|hei[cf]|jxl)", re.IGNORECASE)
# A file that cannot be opened may be a picture, so it is reported and not passed over.
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE)

# Pillow's own limit is below a phone's 200 megapixels. It can only be raised for the whole process.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def is_picture(path: Path) -> bool:
    """Whether a file has an image's suffix or, failing that, an image's first bytes."""
    if _SUFFIXES.fullmatch(path.suffix):
        return True
    if not path.is_file():
        return False
    try:
        Image.open(path, formats=_UNMISTAKABLE).close()
    except Image.DecompressionBombError:
        return True
    except Exception as error:  # Each format's parser raises its own kinds.
        return getattr(error, "errno", None) in _UNREADABLE
    return True


def decode(source: Path | bytes, detail: int, name: str = "") -> Image.Image:
    """A picture as 8-bit RGB, upright, with anything transparent laid on white.

    Args:
        detail: A JPEG may be decoded at a fraction of its size that leaves at least this many pixels a side.
        name: For the error, where the source is not a path.
    """
    name, too_large = name or str(source), f"it has more than {MAX_PIXELS:,} pixels"
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            image.draft(None, (detail, detail))
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except Image.UnidentifiedImageError:
        cause = f"it is not an image in one of the formats {', '.join(_FORMATS)}"
    except Image.DecompressionBombError:
        cause = too_large
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(f"cannot read {name}: {cause}")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers, which do not say what is white")
    if image.mode.startswith("I"):  # `convert` would clip 16-bit grey at 255.
        image = Image.fromarray(((np.asarray(image, np.int32).clip(0, 65535) + 128) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
