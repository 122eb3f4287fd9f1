"""Label image files with a model that was exported as ONNX. Only ONNX Runtime and Pillow need be installed.

python examples/use_onnx.py my-model.onnx IMAGE...
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
names = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
for path in sys.argv[2:]:
    pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    labels, novelty = session.run(["labels", "novelty"], {"pixels": pixels[None]})
    print(json.dumps({"path": path, "labels": names[labels[0]].tolist(), "unknown": bool(novelty[0] > 0.5)}))
