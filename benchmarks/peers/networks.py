"""The networks of both papers."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional

_SHAPES = {
    "resnet8": (1, (16, 32, 64)),
    "resnet18": (2, (64, 128, 256, 512)),
    "resnet32": (5, (16, 32, 64)),
}


def _conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, relu: bool) -> None:
        super().__init__()
        self.first, self.second = _conv_norm(inputs, outputs, 3, stride), _conv_norm(outputs, outputs, 3)
        self.shortcut = _conv_norm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.relu = relu

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.second(self.first(maps).relu_()) + self.shortcut(maps)
        return maps.relu_() if self.relu else maps


class ResNet(nn.Module):
    """The ResNet of `config.model`, from normalised images to float32 features."""

    def __init__(self, model: ConfigDict) -> None:
        super().__init__()
        count, widths = _SHAPES[model.backbone]
        if model.stem == "imagenet":
            layers = [_conv_norm(3, widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        else:
            layers = [_conv_norm(3, widths[0], 3), nn.ReLU(inplace=True)]
        outputs = [width for width in widths for _ in range(count)]
        for index, (before, width) in enumerate(zip([widths[0], *outputs], outputs, strict=False)):
            layers.append(_Block(before, width, width // before, model.final_relu or index < len(outputs) - 1))
        self.layers, self.width = nn.Sequential(*layers), widths[-1]

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).mean((2, 3)).float()


class Krrm(nn.Module):
    """KRRM in its LayerNorm form, with products taken on the knowledge's side as ours are."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (
            nn.Parameter(torch.randn(width, width) / width**0.5) for _ in range(4)
        )
        self.output_bias, self.norm = nn.Parameter(torch.zeros(width)), nn.LayerNorm(width)

    def forward(self, vectors: Tensor, knowledge: Tensor) -> Tensor:
        keys = knowledge @ self.key @ self.query.T / vectors.shape[1] ** 0.5
        weighted = (vectors @ keys.T).softmax(1) @ (knowledge @ self.value @ self.output)
        normed = self.norm(vectors + weighted + self.output_bias)
        return normed - normed.mean(1, keepdim=True)


def cosine(features: Tensor, weights: Tensor) -> Tensor:
    """[n, classes]."""
    return functional.normalize(features) @ functional.normalize(weights).T
