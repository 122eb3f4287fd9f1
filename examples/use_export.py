"""Label pixels with an exported model. Only JAX and flatbuffers need be installed.

    python examples/use_export.py my-model.jax PIXELS.npy

The array is uint8 RGB, [batch, height, width, 3], upright and of any sizes.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np

predictor = jax.export.deserialize(bytearray(Path(sys.argv[1]).read_bytes()))
result = jax.device_get(predictor.call(np.load(sys.argv[2])))
names = np.array(json.loads(bytes(result["classes"])))
for chosen, scores in zip(result["labels"], result["scores"], strict=True):
    print(json.dumps({"labels": names[chosen].tolist(), "scores": scores[chosen].tolist()}))
