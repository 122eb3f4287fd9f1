"""Score a finished IIRC run's encoders under the tree prediction and under its ablations, on post-task validation.

    python -m benchmarks.readouts WORKDIR OUTPUT.json

The readout is replayed from the stages' checkpoints. Nothing is trained, so every row has the same encoders.
"""

import json
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import cil_jax
from cil_jax.engine import checkpoints, loop
from cil_jax.engine.scoring import encode
from uahr_jax.phases import Phases
from uahr_jax.tree.readout import Readout, choose_parents


def replay(folder: Path) -> dict[str, Any]:
    """The last phase's pw-JS and share of right parents, by way of predicting."""
    model = cil_jax.load_model(folder)
    phases = Phases(cil_jax.load_config(model.config, {"data.evaluate_on": "posttask_valid", "tree.predict": False}))
    encoder, series, threshold = model.method.encoder, checkpoints.stages(folder), model.config.tree.kinship
    whitened = plain = Readout.empty(phases.spec.classes, encoder.width)
    state, parents = None, dict.fromkeys(("tree", "plain", "first"), jnp.full(phases.spec.classes, -1))
    for index in range(model.stages):
        samples = phases.stage(index, state).train
        state = checkpoints.restore(folder, series.read(index).tree, model.state)
        features, arrival = (
            loop.complete(encoder.job("features", state.encoder, samples), jax.random.key(0)),
            state.arrival,
        )
        whitened, plain = (
            whitened.updated(features, samples.labels, arrival),
            plain.updated(features, samples.labels, arrival, 1.0),
        )
        for name, readout in (("tree", whitened), ("plain", plain)):
            parents[name] = choose_parents(readout.kinship(arrival), parents[name], threshold)
        parents["first"] = jnp.where(arrival == index, parents["tree"], parents["first"])

    features = encode(encoder, state.encoder, phases.images, np.arange(len(phases.images)))
    votes = jnp.where(whitened.kinship(arrival) > 0, whitened.claims / whitened.visits.clip(1), 0)
    truth = phases.truth.astype(np.float32)
    above = (truth.T @ truth == truth.sum(0)[:, None]) & ~np.eye(truth.shape[1], dtype=bool)
    true = np.where(above.any(1), np.where(above, truth.sum(0), np.inf).argmin(1), -1)

    def scored(logits: Any, inferred: Any = None) -> dict[str, Any]:
        record = phases.evaluate(index, lambda rows: np.asarray(logits)[rows], state.replace(parents=inferred))
        return {key: record.get(key) for key in ("pw_js", "parent_accuracy")}

    def path(readout: Readout, inferred: Any, cautious: bool = True) -> dict[str, Any]:
        return scored(
            readout.logits(features, arrival, jnp.asarray(inferred), model.config.tree.scale, cautious), inferred
        )

    return {
        "Each label on its own": None if state.tree else scored(model.method.scores(state, features), state.parents),
        "The tree prediction": path(whitened, parents["tree"]),
        "without whitening": path(plain, parents["plain"]),
        "with a one-way vote for parents": path(whitened, choose_parents(votes, parents["tree"], 0)),
        "with parents never revisited": path(whitened, parents["first"]),
        "naming the likeliest child, however unsure": path(whitened, parents["tree"], cautious=False),
        "with the true parents, as a ceiling": path(whitened, true),
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(replay(Path(sys.argv[1])), indent=1) + "\n")
