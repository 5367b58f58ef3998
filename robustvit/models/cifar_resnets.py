"""The residual networks that CIFAR's defences are published with. Their first convolution keeps all 32 px."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


@dataclass(frozen=True)
class Design:
    """What tells the published networks apart. The last four differ between code bases that use the same name.

    Attributes:
        stem, widths, depths: The channels of the first convolution, and each stage's channels and blocks.
        first_stride: 2 halves the images in the first stage already, for a quarter of the cost.
        pre_activation: Whether a block normalises and activates before its convolutions (He et al. 2016).
        final_norm: With that, whether it is done once more before the head.
        shortcut: With that, whether a projection reads the block's input, or that input once it is activated.
        tensorflow_padding: Whether a convolution of stride 2 is padded only below and on the right.
    """

    stem: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    pre_activation: bool = True
    activation: Literal["relu", "silu"] = "relu"
    first_stride: int = 1
    shortcut_kernel: int = 1
    final_norm: bool = True
    shortcut: Literal["activated", "input"] = "activated"
    tensorflow_padding: bool = False


class _PaddedAfter(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        return super().forward(F.pad(images, (0, 1, 0, 1)))


def _convolution(design: Design, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    if design.tensorflow_padding and stride > 1 and kernel > 1:
        return _PaddedAfter(inputs, outputs, kernel, stride, bias=False)
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class Block(nn.Module):
    """Two convolutions and a shortcut."""

    def __init__(self, design: Design, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.design, self.activation = design, ACTIVATIONS[design.activation]()
        self.norm1 = nn.BatchNorm2d(inputs if design.pre_activation else outputs)
        self.conv1 = _convolution(design, inputs, outputs, stride=stride)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(design, outputs, outputs)
        self.shortcut = nn.Sequential()
        if inputs != outputs or stride > 1:
            self.shortcut.append(_convolution(design, inputs, outputs, design.shortcut_kernel, stride))
            if not design.pre_activation:
                self.shortcut.append(nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        if not self.design.pre_activation:
            inner = self.activation(self.norm1(self.conv1(features)))
            return self.activation(self.norm2(self.conv2(inner)) + self.shortcut(features))
        activated = self.activation(self.norm1(features))
        inner = self.activation(self.norm2(self.conv1(activated)))
        projects_activated = len(self.shortcut) > 0 and self.design.shortcut == "activated"
        return self.conv2(inner) + self.shortcut(activated if projects_activated else features)


class CifarResNet(nn.Module):
    """A ResNet, a PreActResNet or a WideResNet (Zagoruyko and Komodakis 2016), from normalised images to logits."""

    def __init__(self, design: Design, classes: int) -> None:
        super().__init__()
        self.stem = _convolution(design, 3, design.stem)
        self.stages, inputs = nn.Sequential(), design.stem
        for number, (width, depth) in enumerate(zip(design.widths, design.depths, strict=True)):
            first = Block(design, inputs, width, stride=2 if number else design.first_stride)
            self.stages.append(nn.Sequential(first, *(Block(design, width, width, 1) for _ in range(depth - 1))))
            inputs = width
        # The one layer of normalisation outside the blocks follows the stem, or else the last block.
        self.design, self.activation = design, ACTIVATIONS[design.activation]()
        if design.final_norm or not design.pre_activation:
            self.norm = nn.BatchNorm2d(inputs if design.pre_activation else design.stem)
        self.head = nn.Linear(inputs, classes)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stem(images)
        if not self.design.pre_activation:
            features = self.activation(self.norm(features))
        features = self.stages(features)
        if self.design.pre_activation and self.design.final_norm:
            features = self.activation(self.norm(features))
        return self.head(features.mean((2, 3)))
