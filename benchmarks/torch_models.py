"""The networks in PyTorch, with the parameter names of timm's checkpoints."""

from collections import OrderedDict
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        shortcut = nn.Conv2d(inputs, width, 1, 2, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*shortcut) if stride == 2 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return change.add_(self.downsample(x)).relu_()


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def resnet18(channels: int = 3, size: int = 224) -> nn.Module:
    widths = [(64, 64), (64, 128), (128, 256), (256, 512)]
    return _named(
        conv1=nn.Conv2d(channels, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        pool=nn.MaxPool2d(3, 2, 1),
        **{
            f"layer{n}": nn.Sequential(Residual(a, b), Residual(b, b))
            for n, (a, b) in enumerate(widths, 1)
        },
        mean=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
    )


class _Dense(nn.Conv2d):
    """A fully connected layer that is stored as a convolution."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        return nn.functional.linear(x.permute(0, 2, 3, 1).flatten(1), weight, self.bias)[
            ..., None, None
        ]


def vgg16(channels: int = 3, size: int = 224) -> nn.Module:
    features = []
    for stage in ([64] * 2, [128] * 2, [256] * 3, [512] * 3, [512] * 3):
        for width in stage:
            features += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            channels = width
        features.append(nn.MaxPool2d(2))
    dense = _named(fc1=_Dense(512, 4096, 7), a=nn.ReLU(), fc2=_Dense(4096, 4096, 1), b=nn.ReLU())
    return _named(features=nn.Sequential(*features), pre_logits=dense, flatten=nn.Flatten())


def small(channels: int = 3, size: int = 48) -> nn.Module:
    shapes, cells = [(channels, 32, 4, 4, 0), (32, 64, 3, 2, 1), (64, 64, 3, 1, 1)], -(-size // 8)
    while cells > 4:
        shapes.append((shapes[-1][1], 96, 3, 2, 1))
        cells = -(-cells // 2)
    layers = []
    for shape in shapes:
        layers += [nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1]), nn.ReLU(inplace=True)]
    dense = nn.Linear(shapes[-1][1] * cells**2, 128, bias=False)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.BatchNorm1d(128), nn.ReLU(inplace=True))


def fold_batch_norm(module: nn.Module) -> nn.Module:
    """Merge each batch norm into the layer before it, for inference."""
    children = list(module.eval().named_children())
    for (name, layer), (norm_name, norm) in pairwise(children):
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            fuse = fuse_conv_bn_eval if isinstance(layer, nn.Conv2d) else fuse_linear_bn_eval
            setattr(module, name, fuse(layer, norm))
            setattr(module, norm_name, nn.Identity())
    for child in module.children():
        fold_batch_norm(child)
    return module


class Head(nn.Module):
    """The projection, and a bi-directional LSTM with a classifier for each direction."""

    def __init__(
        self, width: int, projection: int, hidden: int, classes: int, dropout: float
    ) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(width, projection), nn.ReLU(), nn.Dropout(dropout)
        )
        self.lstm = nn.LSTM(projection, hidden, batch_first=True, bidirectional=True)
        self.classifiers = nn.ModuleList(nn.Linear(hidden, classes) for _ in range(2))

    def classify(self, projected: torch.Tensor) -> torch.Tensor:
        states = self.lstm(projected)[0].chunk(2, -1)
        return torch.stack(
            [layer(state) for layer, state in zip(self.classifiers, states, strict=True)]
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.classify(self.project(features))


BACKBONES = {"small": small, "resnet18": resnet18, "vgg16": vgg16}
