"""How this field's code is written: DataLoader workers with Pillow transforms, and eager float32."""

import contextlib
import math
import os
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class _Images(Dataset):
    """The transforms of torchvision, which does not import beside every build of PyTorch."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, options: ConfigDict, augment: bool) -> None:
        self.images, self.labels, self.options, self.augment = images, labels, options.to_dict(), augment

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image, options = Image.fromarray(self.images[row]), self.options
        size, pad, side = options["size"], options["pad"], image.width
        if self.augment and options["crop"] == "resized":
            image = image.crop(_random_box(side, options["min_area"])).resize((size, size), Image.Resampling.BILINEAR)
        elif (larger := round(size / options["centre"])) != side:
            image = ImageOps.crop(image.resize((larger, larger), Image.Resampling.BILINEAR), (larger - size) // 2)
        if self.augment:
            if options["crop"] == "pad":
                left, top = random.randint(-pad, pad), random.randint(-pad, pad)
                image = image.crop((left, top, left + size, top + size))
            image = ImageOps.mirror(image) if random.random() < 0.5 else image
            if change := options["brightness"]:
                image = ImageEnhance.Brightness(image).enhance(1 + random.uniform(-change, change))
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div_(255)
        return pixels.sub_(MEAN).div_(STD), int(self.labels[row])


def _random_box(side: int, min_area: float) -> tuple[int, int, int, int]:
    for _ in range(10):
        area, aspect = side**2 * random.uniform(min_area, 1), (4 / 3) ** random.uniform(-1, 1)
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if max(width, height) <= side:
            left, top = random.randint(0, side - width), random.randint(0, side - height)
            return left, top, left + width, top + height
    return 0, 0, side, side


class Usual:
    """What the tasks ask of a peer."""

    caches = False
    optimiser: dict[str, Any]

    def __init__(self, device: torch.device) -> None:
        self.device, self.optimiser = device, {}
        torch.backends.cudnn.benchmark = True

    def place(self, module: nn.Module) -> Any:
        """The module, on the device."""
        return module.to(self.device)

    def precision(self) -> contextlib.AbstractContextManager:
        """The context of a network's forward pass."""
        return contextlib.nullcontext()

    def compile(self, function: Callable[..., Any], frozen: bool = False) -> Callable[..., Any]:
        """A faster function, if the peer makes one."""
        return function

    def batches(
        self, images: np.ndarray, labels: np.ndarray, options: ConfigDict, augment: bool, rows: Iterator[np.ndarray]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Transformed images and their labels on the device, for each array of `rows`."""
        loader = DataLoader(
            _Images(images, labels, options, augment),
            batch_sampler=rows,
            num_workers=min(os.cpu_count() or 1, 8),
            pin_memory=self.device.type == "cuda",
            multiprocessing_context="fork",
        )
        return ((x.to(self.device, non_blocking=True), y.to(self.device, non_blocking=True)) for x, y in loader)
