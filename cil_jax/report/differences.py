"""What two runs differ in that their configs' values do not show: data, splits, hierarchy, weights and code."""

from collections.abc import Sequence

from cil_jax.provenance import history
from cil_jax.report.stored_run import Run

# For each hash in a manifest, the config key that says where its subject was.
_PLACES = {"images": "data.dir", "hierarchy": "data.hierarchy", "splits": "data.splits", "weights": "model.pretrained"}
_SHOWN_DIGITS = 6


def found(run: Run, other: Run) -> dict[str, str]:
    """Each kind of difference, with words for it. What a sweep repeats over on purpose is none."""
    kinds = in_data(run, other)
    if _differ("weights", run, other):
        kinds["weights"] = "its pretrained weights"
    if run.values["method"] == other.values["method"] and _digest("code", run) != _digest("code", other):
        ours, theirs = run.code[-1]["files"], other.code[-1]["files"]
        changed = history.changed_files(ours, theirs) if ours and theirs else []
        kinds["code"] = f"its code ({history.listing(changed)})" if changed else "its code"
    intended = {kind for kind, key in _PLACES.items() if key in run.repeated}
    if any(key.startswith("data.") and key not in ("data.draw", "data.order") for key in run.repeated):
        intended |= {"images", "hierarchy", "splits"}
    return {kind: words for kind, words in kinds.items() if kind not in intended}


def in_data(run: Run, other: Run) -> dict[str, str]:
    """The differences after which scores cannot be paired."""
    kinds = {kind: f"its {kind}" for kind in ("images", "hierarchy") if _differ(kind, run, other)}
    # A fingerprint covers the draw and the order, and was made another way before manifests had `images`.
    comparable = run.selection == other.selection and ("images" in run.manifest) == ("images" in other.manifest)
    if not kinds and comparable and _digest("splits", run) != _digest("splits", other):
        kinds["splits"] = "its splits" if "images" in run.manifest else "its images or splits"
    return kinds


def label(kind: str, run: Run, others: Sequence[Run]) -> str:
    """A few words for a row's name: where its data or weights were if that tells it apart, and else a short hash."""
    if (key := _PLACES.get(kind)) and all(other.values.get(key) != run.values.get(key) for other in others):
        return f"{key}={run.values.get(key)}"
    return f"{kind} {(_digest(kind, run) or 'unknown')[:_SHOWN_DIGITS]}"


def _differ(kind: str, run: Run, other: Run) -> bool:
    """By contents where both manifests have a hash of them, and else by place."""
    if kind in run.manifest and kind in other.manifest:
        return run.manifest[kind] != other.manifest[kind]
    if kind == "images" and "folders" not in (run.values["data.name"], other.values["data.name"]):
        return run.values["data.name"] != other.values["data.name"]  # A published set may be anywhere.
    return run.values.get(_PLACES[kind]) != other.values.get(_PLACES[kind])


def _digest(kind: str, run: Run) -> str | None:
    return run.code_digest if kind == "code" else run.manifest.get("data" if kind == "splits" else kind)
