"""How IIRC results are shown, and the published scores that they stand beside."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from cil_jax.core.layout import Layout
from cil_jax.core.types import Json

# pw-JS by phase, from Table 2 and Fig. 6 of the UAHR paper (Yang, Zhu, Zheng and Cao, NeurIPS 2022).
PUBLISHED = {
    "cifar100": {
        "UAHR": {5: 30.11, 10: 25.31, 15: 23.56, 21: 19.05},
        "iCaRL-CNN": {5: 23.0, 10: 16.5, 15: 15.0, 21: 14.5},
    },
}
_CAVEAT = (
    "Published test scores are from Yang et al. (2022): UAHR on class order 0, and iCaRL-CNN as the mean of ten orders,"
    " read from a plot. They are a like-for-like target only for the released recipe: ResNet-32, 140 epochs a phase."
)


def layout(config: ConfigDict) -> Layout:
    """With the paper's figures, if it has any for the data set."""
    return Layout(
        "Phase",
        "",
        {"pw_js": "pw-JS", "jaccard": "Jaccard", "strict_accuracy": "Strict accuracy"},
        {
            "last_pw_js": "Last phase",
            "average_pw_js": "Average",
            "head_pw_js": "Without the tree",
            "parent_accuracy": "Parents right",
        },
        PUBLISHED.get(config.data.name, {}),
        _CAVEAT,
        matrix="pw_js_by_phase",
        listings=_inferred_hierarchy,
        recipes={"uahr/cifar100": PUBLISHED["cifar100"]["UAHR"][21]},
    )


def _inferred_hierarchy(stages: Sequence[Json]) -> dict[str, list[list[str]]]:
    rows, revised = [], stages[-1].get("last_parents", {})
    for record in stages:
        for name, first in record.get("parents", {}).items():
            parent, true = revised.get(name, first), record["true_parents"][name]
            rows.append([str(record["stage"]), name, parent or "-", true or "-", "yes" if parent == true else "no"])
    return (
        {"Inferred hierarchy": [["Phase", "Class", "Inferred parent", "True parent", "Right"], *rows]} if rows else {}
    )
