"""The same algorithms, tuned: data and augmentation on the device, bfloat16, channels-last and `torch.compile`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peers.usual import MEAN, STD, Usual


class Tuned(Usual):
    """On a GPU, compiled functions also replay CUDA graphs."""

    caches = True

    def __init__(self, device: torch.device, compiler: str, bfloat16: bool) -> None:
        super().__init__(device)
        self.optimiser, self._compiler, self._cuda = {"fused": True}, compiler, device.type == "cuda"
        # A CPU without bfloat16 instructions emulates them, many times slower than float32.
        self._bfloat16 = bfloat16 and (self._cuda or torch.cpu._is_avx512_bf16_supported())
        torch.set_float32_matmul_precision("high" if self._cuda else "highest")

    def place(self, module: nn.Module) -> Any:
        return module.to(self.device, memory_format=torch.channels_last)

    def precision(self) -> contextlib.AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, self._bfloat16)

    def compile(self, function: Callable[..., Any], frozen: bool = False) -> Callable[..., Any]:
        """`frozen` lets the compiler fold BatchNorm into the convolutions and pack their weights."""
        if self._compiler != "inductor":
            return torch.compile(function, backend=self._compiler, dynamic=False)
        compiled = torch.compile(function, dynamic=False, options={"triton.cudagraphs": self._cuda})

        def call(*arguments: Any) -> Any:
            torch.compiler.cudagraph_mark_step_begin()
            with torch._inductor.config.patch(freezing=frozen):
                result = compiled(*arguments)
            # The next replay of a CUDA graph overwrites its outputs.
            return result.clone() if frozen and self._cuda else result

        return call

    def batches(
        self, images: np.ndarray, labels: np.ndarray, options: ConfigDict, augment: bool, rows: Iterator[np.ndarray]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        stored, stored_labels = (torch.from_numpy(array).to(self.device) for array in (images, labels))
        settings, mean, std = options.to_dict(), MEAN.to(self.device), STD.to(self.device)

        @torch.compile(backend=self._compiler, dynamic=False)
        def cut(chosen: Tensor) -> tuple[Tensor, Tensor]:
            pixels = (_transform(stored[chosen].permute(0, 3, 1, 2) / 255, settings, augment) - mean) / std
            return pixels.contiguous(memory_format=torch.channels_last), stored_labels[chosen]

        for chosen in rows:
            indices = torch.from_numpy(chosen)
            yield cut(indices.pin_memory().to(self.device, non_blocking=True) if self._cuda else indices)


def _transform(images: Tensor, options: dict[str, Any], augment: bool) -> Tensor:
    """Every crop, resize and flip as one affine sampling."""
    count, size, device = len(images), options["size"], images.device
    if not augment and (images.shape[2], options["centre"]) == (size, 1):
        return images
    lots = torch.rand(count, 6, device=device) * 2 - 1
    sides, centres = torch.full((count, 2), options["centre"], device=device), torch.zeros(count, 2, device=device)
    if augment and options["crop"] == "resized":
        area, aspect = options["min_area"] + (1 - options["min_area"]) * lots[:, 0].abs(), (4 / 3) ** lots[:, 1]
        sides = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
        centres = lots[:, 2:4] * (1 - sides)
    elif augment:
        centres = (lots[:, 2:4] * (options["pad"] + 0.5)).round() * 2 / size
    ticks = (torch.arange(size, device=device) + 0.5) * 2 / size - 1
    across = (sides[:, 0] * lots[:, 4].sign() if augment else sides[:, 0])[:, None] * ticks + centres[:, :1]
    down = sides[:, 1:] * ticks + centres[:, 1:]
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[:, :, None]), -1)
    padding = "zeros" if options["crop"] == "pad" else "border"
    images = functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)
    if augment and options["brightness"]:
        images = (images * (1 + options["brightness"] * lots[:, 5, None, None, None])).clamp(max=1)
    return images
