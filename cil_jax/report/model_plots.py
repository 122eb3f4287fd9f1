"""Figures that need a run's model and its evaluation images."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int
from matplotlib.figure import Figure

from cil_jax.core.errors import InputError
from cil_jax.core.types import PyTree
from cil_jax.engine import manifest
from cil_jax.engine.benchmark import Benchmark
from cil_jax.engine.scoring import encode
from cil_jax.models.model import Model
from cil_jax.parts.geometry import normalise
from cil_jax.provenance import history, sources
from cil_jax.report.formats import text
from cil_jax.report.stored_run import Run

Labels = Bool[np.ndarray, "n classes"]

_IMAGES_PER_CLASS = 40
_MOST_NAMED = 130
_FIRST_CLASSES, _LAST_CLASSES = 5, 4


def figures(run: Run) -> list[tuple[str, str, Figure]]:
    """Each figure, after its file's name and its caption."""
    model = Model.open(run.folder)
    benchmark, difference = manifest.load_benchmark(run.config, manifest.read(run.folder))
    if model.kept is not None or model.version or difference:
        raise InputError(f"the model or the data of {run.folder} has changed since the run")
    made_by = run.code[-1]["files"]
    if edited := history.edited_files(made_by, sources.code_of(run.config)):
        raise InputError(f"the code that made {run.folder} has changed: {history.listing(edited)}")
    names = [text(name)[:40] for name in model.classes]
    rows, finest = _sample(benchmark, len(names))
    features, truth = encode(model.method.encoder, model.state.encoder, benchmark.images, rows), benchmark.truth[rows]
    predicted = np.asarray(model.decide(model.state, jnp.asarray(features))[0])
    found = [
        (
            "t-sne",
            "t-SNE of the features" + ", with stars for prototypes" * bool(model.method.spaces),
            _embedding(model, features, finest, names),
        ),
        ("confusion", "Labels predicted for each true label", _confusion(truth[:, : len(names)], predicted, names)),
    ]
    if model.state.parents is not None:
        true = {name: parent for record in run.stages for name, parent in record.get("true_parents", {}).items()}
        parents = np.asarray(model.state.parents)[: len(names)].tolist()
        inferred = [model.classes[parent] if parent >= 0 else None for parent in parents]
        wrong = [true.get(name) != parent for name, parent in zip(model.classes, inferred, strict=True)]
        found.append(("hierarchy", "Inferred hierarchy, with * on a wrong parent", _hierarchy(parents, wrong, names)))
    return found


def confusion(true: Labels, predicted: Labels) -> np.ndarray:
    """The share of each row's images for which each column is predicted, in per cent (UAHR, Fig. 5)."""
    return 100 * (true.T.astype(np.float32) @ predicted) / true.sum(0).clip(1)[:, None]


def _sample(benchmark: Benchmark, classes: int) -> tuple[Int[np.ndarray, "n"], Int[np.ndarray, "n"]]:
    """Some images of each class, with relatives next to each other, and each one's finest label."""
    groups = defaultdict(list)
    for row, labels in enumerate(benchmark.truth[:, :classes]):
        groups[tuple(np.flatnonzero(labels))].append(row)
    pairs = [(row, labels[-1]) for labels in sorted(groups) if labels for row in groups[labels][:_IMAGES_PER_CLASS]]
    rows, finest = np.array(pairs).T
    return rows, finest


def _embedding(model: Model, features: np.ndarray, finest: np.ndarray, names: Sequence[str]) -> Figure:
    from sklearn.manifold import TSNE

    order = list(dict.fromkeys(finest.tolist()))
    chosen = list(dict.fromkeys(order[:_FIRST_CLASSES] + order[-_LAST_CLASSES:]))
    labels, features = finest[kept := np.isin(finest, chosen)], features[kept]
    spaces = model.method.spaces
    views: Mapping[str, tuple[PyTree, PyTree]] = (
        spaces(model.state, jnp.asarray(features)) if spaces else {"Features": (features, None)}
    )
    figure = Figure((max(5.6, 3.6 * len(views)), 4.4), layout="constrained")
    for place, (title, (points, prototypes)) in enumerate(views.items(), 1):
        both = points if prototypes is None else np.concatenate([points, np.asarray(prototypes)[chosen]])
        tsne = TSNE(perplexity=min(30, (len(both) - 1) / 3), init="random" if len(both) < 3 else "pca", random_state=0)
        flat, stars = np.split(tsne.fit_transform(np.asarray(normalise(jnp.asarray(both)))), [len(labels)])
        axes = figure.add_subplot(1, len(views), place, title=title, xticks=[], yticks=[])
        dots = [axes.plot(*flat[labels == label].T, "o", markersize=3, mew=0, alpha=0.7)[0] for label in chosen]
        for star, dot in zip(stars, dots, strict=False):
            axes.plot(*star, "*", color=dot.get_color(), markersize=13, mec="black", mew=0.7)
    shown = [names[label] for label in chosen]
    figure.legend(dots, shown, loc="outside lower center", ncols=3, frameon=False, markerscale=2, fontsize="small")
    return figure


def _confusion(true: Labels, predicted: Labels, names: Sequence[str]) -> Figure:
    named = len(names) <= _MOST_NAMED
    side = max(5.6, 2 + 0.085 * len(names) * named)
    figure = Figure((side + 0.8, side), layout="constrained")
    axes = figure.add_subplot(xlabel="Predicted", ylabel="True")
    figure.colorbar(axes.imshow(confusion(true, predicted), vmin=0, vmax=100), label="Images (%)", shrink=0.6)
    if named:
        size = 5.5 if len(names) > 30 else 9
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=size)
        axes.set_yticks(range(len(names)), names, fontsize=size)
    return figure


def _hierarchy(parents: Sequence[int], wrong: Sequence[bool], names: Sequence[str]) -> Figure:
    children: Mapping[int, list[int]] = defaultdict(list)
    for column, parent in enumerate(parents):
        children[parent].append(column)

    def below(parent: int, depth: int) -> Iterator[tuple[int, int]]:
        for column in sorted(children[parent], key=lambda column: not children[column]):
            yield column, depth
            yield from below(column, depth + 1)

    lines = list(below(-1, 0))
    across = min(4, math.ceil(len(lines) / 20))
    down = math.ceil(len(lines) / across)
    figure = Figure((max(5.6, (0.5 + 0.075 * max(map(len, names))) * across), 0.3 + 0.19 * down))
    axes = figure.add_axes((0.02, 0.01, 0.96, 0.98), xlim=(0, across), ylim=(down, -1))
    axes.set_axis_off()
    for place, (column, depth) in enumerate(lines):
        words = "└ " * bool(depth) + names[column] + " *" * wrong[column]
        style: Any = {
            "color": "#b3261e" if wrong[column] else "black",
            "weight": "bold" if children[column] else "normal",
        }
        axes.text(place // down + 0.07 * depth, place % down, words, va="center", fontsize=8.5, **style)
    return figure
