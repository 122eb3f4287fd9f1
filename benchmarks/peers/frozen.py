"""DINOv2-small from Transformers, as a user would run it on files: in PyTorch or in ONNX Runtime."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from torch import Tensor, nn

from benchmarks.peers.usual import MEAN, STD, Usual

_SIZE, _BATCH = 224, 8

Encode = Callable[[Tensor], Tensor]


class _ClassToken(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).pooler_output


def in_pytorch(peer: Usual) -> Encode:
    """In the peer's precision, and compiled if the peer compiles."""
    network = _ClassToken().to(peer.device).eval()

    def encode(images: Tensor) -> Tensor:
        with peer.precision():
            return network(images.to(peer.device)).float()

    return torch.no_grad()(peer.compile(encode, frozen=True))


def in_onnx_runtime(scratch: Path, int8: bool) -> Encode:
    """On the CPU. With `int8`, its products are quantised by ONNX Runtime's own tool."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    path, example = scratch / "float32.onnx", torch.zeros(_BATCH, 3, _SIZE, _SIZE)
    torch.onnx.export(_ClassToken().eval(), (example,), path, input_names=["images"], dynamo=False, opset_version=17)
    if int8:
        quantize_dynamic(path, path := scratch / "int8.onnx", op_types_to_quantize=["MatMul"], per_channel=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def features(encode: Encode, paths: list[Path]) -> Tensor:
    """Threads decode the files while the network works. Their number must be a multiple of the batch's."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = pool.map(_read, paths)
        batches = (torch.stack([next(images) for _ in range(_BATCH)]) for _ in range(len(paths) // _BATCH))
        return torch.cat([encode((batch / 255 - MEAN) / STD).cpu() for batch in batches])


def _read(path: Path) -> Tensor:
    with Image.open(path) as image:
        cut = ImageOps.fit(image.convert("RGB"), (_SIZE, _SIZE), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(cut)).permute(2, 0, 1)
