"""Small models with seeded weights, in the files that timm and Transformers publish.

`python -m tests.weights` records their tensors' shapes and PyTorch's features. It needs torch, timm and transformers.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RECORD = Path(__file__).parent / "fixtures" / "pytorch_features.json"
SIZE = 32
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CONFIGS = {
    "resnet18": {"architecture": "resnet18", "pretrained_cfg": IMAGENET},
    "resnet50": {"architecture": "resnet50", "pretrained_cfg": IMAGENET},
    "vit": {"architecture": "vit_base_patch16_224", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}},
    "dinov2": {
        "model_type": "dinov2",
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "patch_size": 8,
        "image_size": 56,
    },
}


def images():
    return np.random.default_rng(0).integers(256, size=(2, SIZE, SIZE, 3), dtype=np.uint8)


def tensors(shapes, seed=0):
    rng, made = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        noise = rng.standard_normal(shape, np.float32)
        if len(shape) > 1:
            made[name] = noise / np.float32(np.prod(shape[1:]) ** 0.5 if name.endswith("weight") else 2)
        else:
            made[name] = np.asarray(0.1 * noise + name.endswith(("weight", "running_var", "lambda1")), np.float32)
    return made


def write(kind, folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[kind]))
    save_file(tensors(json.loads(RECORD.read_text())[kind]["shapes"], seed), folder / "model.safetensors")
    return folder


def record():
    import tempfile

    import timm
    import torch
    import transformers
    from safetensors import safe_open

    recorded = {}
    for kind, config in CONFIGS.items():
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            if kind == "dinov2":
                transformers.Dinov2Model(transformers.Dinov2Config(**config)).save_pretrained(folder)
                stored = safe_open(f"{folder}/model.safetensors", "np")
                shapes = {name: stored.get_slice(name).get_shape() for name in stored.keys()}  # noqa: SIM118
                save_file(tensors(shapes), f"{folder}/model.safetensors", {"format": "pt"})
                model = transformers.Dinov2Model.from_pretrained(folder)
            else:
                small = {"img_size": SIZE, "embed_dim": 128, "num_heads": 2, "depth": 3} if kind == "vit" else {}
                model = timm.create_model(config["architecture"], num_classes=0, **small)
                shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
                model.load_state_dict({name: torch.tensor(array) for name, array in tensors(shapes).items()})
            mean, std = config.get("pretrained_cfg", IMAGENET).values()
            features = model.eval()(torch.tensor((images() / 255 - mean) / std).float().permute(0, 3, 1, 2))
        features = getattr(features, "pooler_output", features)[:, :48].double().numpy().round(5)
        recorded[kind] = {"shapes": shapes, "features": features.tolist()}
    lines = (f"{json.dumps(kind)}: {json.dumps(entry, separators=',:')}" for kind, entry in recorded.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
