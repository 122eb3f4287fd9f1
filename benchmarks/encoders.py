"""Compare the published encoders' features with those of timm and Transformers, which must be installed.

python -m benchmarks.encoders IMAGE ...
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

from cil_jax.data import pictures
from cil_jax.data.augment import Transform
from cil_jax.networks import pretrained
from cil_jax.networks.embedding import Embedder

TIMM = ("timm/resnet18.tv_in1k", "timm/resnet50.a1_in1k", "timm/vit_base_patch16_224.augreg_in21k")
DINOV2 = "facebook/dinov2-small"


@torch.no_grad()
def pytorch_features(name: str, pixels: np.ndarray) -> np.ndarray:
    """With the model's own channel statistics."""
    if name in TIMM:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
        mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    else:
        model = transformers.AutoModel.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        mean, std = processor.image_mean, processor.image_std
    output = model.eval()(torch.tensor((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2))
    return getattr(output, "pooler_output", output).numpy()


if __name__ == "__main__":
    transform = Transform(224, interpolation="cubic")
    cut = np.stack([transform.cut(pictures.decode(Path(path), transform.detail)) for path in sys.argv[1:]])
    for hub_name in (*TIMM, DINOV2):
        loaded = pretrained.load(hub_name, transform.size)
        ours = Embedder(loaded.network, loaded.variables, transform, len(cut))(cut)
        print(f"{hub_name}: largest difference {np.abs(ours - pytorch_features(hub_name, cut)).max():.1e}")
