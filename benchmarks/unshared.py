"""Score a finished run of `unmix` again, without the images that a class shares with its superclass.

    python -m benchmarks.unshared WORKDIR OUTPUT.json

Those images make the two means more alike, which could give the parent away. Scores are on post-task validation.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import cil_jax
from cil_jax.core.job import Job, drive
from cil_jax.core.types import Json, PyTree
from cil_jax.data.feeds import Samples
from cil_jax.devices import mesh
from cil_jax.engine.scoring import Scoring, encode
from uahr_jax.phases import Phases


def replay(folder: Path) -> Json:
    """The last phase's scores with all images, and with each only in the first phase that has it."""
    model, key = cil_jax.load_model(folder), jax.random.key(0)
    phases, method = Phases(cil_jax.load_config(model.config, {"data.evaluate_on": "posttask_valid"})), model.method
    images, scoring = phases.training_images, Scoring(method, phases.images)
    features, scores = encode(method.encoder, model.state.encoder, images, np.arange(len(images))), {}
    for name, shares in (("All images", True), ("No shared images", False)):
        state, used = replace(method.init(key), encoder=model.state.encoder), np.zeros(len(images), bool)
        for index, (rows, labels) in enumerate(phases._train):
            kept = shares | ~used[rows]
            used[rows] = True

            def encoded(job: Job, key: jax.Array, rows: np.ndarray = rows[kept]) -> PyTree:
                return features[np.resize(rows, len(job.carry))]

            # Only a stage numbered 0 trains.
            samples = Samples.gather(images, rows[kept], labels[kept])
            stage = replace(phases.stage(index), index=index + 1, train=samples)
            state = drive(method.learn(state, stage, key), key, encoded)
        record = phases.evaluate(index, scoring.scorers(state)[0], state)
        scores[name] = {score: record[score] for score in ("pw_js", "parent_accuracy")}
    return scores


if __name__ == "__main__":
    mesh.prepare()
    Path(sys.argv[2]).write_text(json.dumps(replay(Path(sys.argv[1])), indent=1) + "\n")
