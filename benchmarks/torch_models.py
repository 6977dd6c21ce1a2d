"""ResNet-50 and BERT-base as torch modules with seeded weights, and their exports. Importing this needs torch."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from schemas.values import Array

_VOCABULARY, _POSITIONS, _TOKENS = 30522, 512, 128


def _convolution(channels: int, filters: int, taps: int, stride: int = 1) -> list[Any]:
    conv, norm = nn.Conv2d(channels, filters, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(filters)
    nn.init.kaiming_normal_(conv.weight)
    # Gains below 1 keep sixteen residual sums within float16's range.
    nn.init.uniform_(norm.weight, 0.5, 0.9)
    nn.init.normal_(norm.bias, std=0.1)
    return [conv, norm]


class _Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *_convolution(channels, width, 1),
            nn.ReLU(inplace=True),
            *_convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            *_convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Sequential(*(_convolution(channels, 4 * width, 1, stride) if channels != 4 * width else ()))

    def forward(self, x: Any) -> Any:
        return self.main(x).add_(self.shortcut(x)).relu_()


class ResNet(nn.Module):  # type: ignore[misc]
    """By default ResNet-50, with torchvision's layers."""

    def __init__(self, blocks: tuple[int, ...] = (3, 4, 6, 3), width: int = 64) -> None:
        super().__init__()
        layers, channels = [*_convolution(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], width
        for stage, count in enumerate(blocks):
            for block in range(count):
                layers.append(_Bottleneck(channels, width << stage, 2 if stage and not block else 1))
                channels = 4 * width << stage
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))

    def forward(self, x: Any) -> Any:
        return self.layers(x)


class _Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self, hidden: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(hidden, hidden) for _ in range(4))
        self.up, self.down = nn.Linear(hidden, 4 * hidden), nn.Linear(4 * hidden, hidden)
        self.first_norm, self.second_norm = (nn.LayerNorm(hidden, eps=1e-12) for _ in range(2))

    def forward(self, x: Any, mask: Any) -> Any:
        shape = (*x.shape[:2], self.heads, x.shape[2] // self.heads)
        q, k, v = (each(x).view(shape).transpose(1, 2) for each in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(x.shape)
        x = self.first_norm(self.merge(attended) + x)
        return self.second_norm(self.down(functional.gelu(self.up(x))) + x)


class Bert(nn.Module):  # type: ignore[misc]
    """By default BERT-base. It takes ids and a mask of padding, and gives the last hidden state."""

    def __init__(self, layers: int = 12, hidden: int = 768, heads: int = 12) -> None:
        super().__init__()
        self.words, self.positions, self.types = (nn.Embedding(rows, hidden) for rows in (_VOCABULARY, _POSITIONS, 2))
        self.norm = nn.LayerNorm(hidden, eps=1e-12)
        self.layers = nn.ModuleList(_Encoder(hidden, heads) for _ in range(layers))

    def forward(self, ids: Any, mask: Any) -> Any:
        x = self.norm(self.words(ids) + self.types.weight[0] + self.positions.weight[: ids.shape[1]])
        addend = (1 - mask[:, None, None, :].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, addend)
        return x


def module(name: str) -> Any:
    """In float32. The name is `resnet` or `bert`."""
    torch.manual_seed(0)
    return (ResNet() if name == "resnet" else Bert()).eval().requires_grad_(False)


def inputs(name: str, dtype: str, batch: int) -> dict[str, Array]:
    generator = np.random.default_rng(batch)
    if name == "resnet":
        return {"x": generator.standard_normal((batch, 3, 224, 224), np.float32).astype(dtype)}
    lengths = generator.integers(_TOKENS * 3 // 4, _TOKENS, (batch, 1))
    mask = (np.arange(_TOKENS) < lengths).astype(np.int64)
    return {"ids": generator.integers(_VOCABULARY, size=(batch, _TOKENS)), "mask": mask}


def export(name: str, dtype: str, path: Path) -> None:
    """Writes the model with torch's own exporter, for any batch. The file appears only once it is whole."""
    example, batch = inputs(name, dtype, 2), torch.export.Dim("batch")
    program = torch.onnx.export(
        module(name).to(getattr(torch, dtype)),
        tuple(map(torch.from_numpy, example.values())),
        input_names=list(example),
        output_names=["y"],
        dynamic_shapes=tuple({0: batch} for _ in example),
        verbose=False,
    )
    program.save(unfinished := path.with_suffix(".part.onnx"), external_data=False)
    unfinished.rename(path)
