"""The memory and time of `cil learn` with many classes, many images and very large pictures.

    python -m benchmarks.model_scale

Each is the whole command with the default encoder. So that it takes minutes on a CPU, all but one image in a thousand
find made-up features in the cache, and the encoder runs on the rest.
"""

import json
import os
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

import cil_jax
from benchmarks.measure import in_own_process
from benchmarks.models import cil
from cil_jax.core.options import Reader
from cil_jax.networks.feature_cache import FeatureCache

OUTPUT = Path(__file__).parent / "out" / "model-scale.json"
WIDTH, FAMILIES, ENCODED_EVERY = 384, 500, 1000
LARGE_SIDE, LARGE_FILES = 10_000, 4


def made_up(folder: Path, classes: range, images: int) -> Path:
    """Class folders of noise. The first classes are mixtures of ten kinds each, and the later ones are those kinds."""
    from cil_jax.networks.encoder import Encoder

    random = np.random.default_rng([classes.start, images])
    families = np.random.default_rng(0).normal(size=(FAMILIES, WIDTH))
    kinds = np.random.default_rng(1).normal(size=(FAMILIES, 10, WIDTH))
    features = {}
    for number in classes:
        (folder / f"class {number}").mkdir(parents=True)
        for image in range(images):
            picture = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
            picture.save(folder / f"class {number}" / f"{image}.bmp")
            family, kind = number % FAMILIES, (number // FAMILIES or image) % 10
            if random.integers(ENCODED_EVERY):
                noise = random.normal(size=WIDTH) / 2
                features[FeatureCache.key(picture, 0)] = families[family] + kinds[family, kind] + noise
    embedder = Encoder.from_options(Reader(cil_jax.load_config("cecplus/folders"))).embedder({})
    with closing(FeatureCache(embedder._cache_name)) as cache:
        cache.put(features)
    return folder


def large_pictures(folder: Path) -> Path:
    """A class of 100-megapixel PNGs, of which one is partly transparent."""
    (folder / "large").mkdir(parents=True)
    for number in range(LARGE_FILES):
        picture = Image.new("RGB" if number else "RGBA", (LARGE_SIDE, LARGE_SIDE), (40 * number, 90, 200, 128))
        picture.save(folder / "large" / f"{number}.png", compress_level=1)
    return folder


def one_photo(folder: Path) -> Path:
    """A class that no cache has seen."""
    (folder / folder.name).mkdir(parents=True)
    Image.effect_noise((348, 348), 60).save(folder / folder.name / "0.jpg")
    return folder


def main(scratch: Path) -> None:
    """Measure, print and store. The inputs are made in other processes, since a child's peak starts at its parent's."""
    os.environ["CIL_CACHE"] = str(scratch / "cache")
    results = {}

    def record(name: str, *arguments: object) -> None:
        results[name] = cil(*arguments)[0]
        print(name, results[name], flush=True)

    cil("learn", scratch / "warm", one_photo(scratch / "first"))  # Fills the compilation cache.
    record("learn one photo, as a new model", "learn", scratch / "small", one_photo(scratch / "second"))
    parents = in_own_process(made_up, scratch / "parents", range(FAMILIES), 10)
    children = in_own_process(made_up, scratch / "children", range(FAMILIES, 5000), 3)
    cil("learn", tree := scratch / "tree", parents, "--config", "uahr/folders")
    record("learn 4,500 classes below 500", "learn", tree, children)
    record("add one class to those 5,000", "learn", tree, one_photo(scratch / "third"))
    record("predict one photo with them", "predict", tree, scratch / "first")
    many = in_own_process(made_up, scratch / "many", range(1000), 70)
    record("learn 70,000 images in 1,000 classes", "learn", flat := scratch / "flat", many)
    record("add one class to those 1,000", "learn", flat, one_photo(scratch / "fourth"))
    record("show that model", "show", flat)
    large = in_own_process(large_pictures, scratch / "large")
    record(f"learn {LARGE_FILES} PNGs of 100 megapixels", "learn", scratch / "small", large)
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
