"""Generated demo data: 100 classes of distorted letters, in the fonts that matplotlib ships."""

import unicodedata
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont

from cil_jax.data.dataset import Dataset, Split

DESCRIPTION = "Generated demo data: distorted glyphs, not a benchmark"
SIZE = 16

# A family is one letter with its accents, so telling relatives apart takes a few pixels.
FAMILIES = {
    "a": "aàâäå", "c": "cçćčċ", "e": "eéêëę", "i": "iìîïį", "n": "nñńňņ",
    "o": "oóôöõ", "s": "sśšşŝ", "u": "uùûüů", "A": "AÁÂÄÅ", "E": "EÈÊËĘ",
    "G": "GĜĞĠĢ", "N": "NÑŃŇŅ", "R": "RŔŘŖ", "T": "TŤŢ", "Y": "YÝŶŸ", "Z": "ZŹŻŽ",
}  # fmt: skip
LONERS = "23457&?#%@BFHKMPQXbfhkmx£"

_FONTS = (
    "DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSansMono-Bold",
    "DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneral", "STIXGeneralBol",
)  # fmt: skip
_CANVAS = 2 * SIZE


def generate(train_per_class: int, test_per_class: int) -> Dataset:
    """Draw the set. It does not depend on the run's seed."""
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", int(_CANVAS * 0.85)) for name in _FONTS]
    # Shuffled, so that families straddle the base and the new classes.
    letters = [str(letter) for letter in np.random.default_rng(0).permutation([*"".join(FAMILIES.values()), *LONERS])]
    stencils = [[_stencil(letter, font) for font in fonts] for letter in letters]
    families = {f"family_{head}": [_name(letter) for letter in members] for head, members in FAMILIES.items()}
    train = _draw(stencils, train_per_class, np.random.default_rng(1))
    test = _draw(stencils, test_per_class, np.random.default_rng(2))
    return Dataset(DESCRIPTION, tuple(map(_name, letters)), train, test, families)


def _name(letter: str) -> str:
    return unicodedata.name(letter).lower().removeprefix("latin ").replace("letter ", "").replace(" ", "_")


def _stencil(letter: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("L", (_CANVAS, _CANVAS))
    left, top, right, bottom = font.getbbox(letter)
    ImageDraw.Draw(image).text(((_CANVAS - left - right) / 2, (_CANVAS - top - bottom) / 2), letter, 255, font)
    return image


def _draw(stencils: list[list[Image.Image]], per_class: int, rng: np.random.Generator) -> Split:
    labels = np.tile(np.arange(len(stencils), dtype=np.int32), per_class)
    count = len(labels)
    fonts = rng.integers(len(_FONTS), size=count)
    warps = np.eye(2) + rng.normal(0, 0.15, (count, 2, 2))
    shifts = _CANVAS / 2 * (1 - warps.sum(-1)) + rng.normal(0, 1, (count, 2))
    affines = np.concatenate([warps, shifts[..., None]], -1).reshape(count, 6)
    ink = np.stack([_warp(stencils[c][f], affine) for c, f, affine in zip(labels, fonts, affines, strict=True)])
    paper, pen = rng.uniform(0, 110, (count, 1, 1, 3)), rng.uniform(130, 255, (count, 1, 1, 3))
    images = paper + (pen - paper) * ink[..., None] / 255 + rng.normal(0, 30, (count, SIZE, SIZE, 3))
    return Split(images.clip(0, 255).astype(np.uint8), labels)


def _warp(stencil: Image.Image, affine: np.ndarray) -> UInt8[np.ndarray, "size size"]:
    warped = stencil.transform(stencil.size, Image.Transform.AFFINE, tuple(affine), Image.Resampling.BILINEAR)
    return np.asarray(warped.reduce(_CANVAS // SIZE))
