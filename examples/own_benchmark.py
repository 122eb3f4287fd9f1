"""Run the few-shot protocol on a folder with `train/` and `test/`.

python examples/own_benchmark.py FOLDER BASE_CLASSES WAYS SHOTS
"""

import sys

import cil_jax

settings = dict(zip(("data.dir", "data.base_classes", "data.ways", "data.shots"), sys.argv[1:], strict=True))
results = cil_jax.run("cecplus/folders", overrides=settings)
print("Accuracy by session:", [round(stage["accuracy"], 1) for stage in results["stages"]])
