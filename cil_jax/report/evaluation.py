"""The page of `cil evaluate`: one file, with the confusions and the wrong photos."""

import io
from collections.abc import Mapping
from pathlib import Path

from cil_jax.core import storage
from cil_jax.core.layout import percent
from cil_jax.core.types import Json
from cil_jax.data import pictures
from cil_jax.data.items import Item
from cil_jax.report import page

_MOST_PHOTOS, _MOST_PAIRS, _THUMBNAIL = 200, 50, 192


def write(path: Path, model: str, result: Json, images: Mapping[str, Item]) -> None:
    """`result` is that of `cil_jax.evaluate`."""
    pairs = [[one["label"], one["predicted"] or "no label", one["images"]] for one in result["confusions"]]
    worst_first = sorted(result["classes"].items(), key=lambda pair: pair[1]["accuracy"])
    classes = [[name, one["images"], percent(one["accuracy"])] for name, one in worst_first]
    html = page.fill(
        "evaluation.html",
        title=f"Evaluation of {model}",
        result=result,
        pairs=[["Class", "Called", "Images"], *pairs[:_MOST_PAIRS]],
        classes=[["Class", "Images", "Accuracy (%)"], *classes],
        photos=[(one, _thumbnail(images[one["path"]])) for one in result["wrong"][:_MOST_PHOTOS]],
    )
    storage.write_text(path, html)


def _thumbnail(item: Item) -> str:
    picture = pictures.decode(item.source, _THUMBNAIL, item.name)
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(content := io.BytesIO(), "JPEG")
    return page.data_url(content.getvalue(), "jpeg")
