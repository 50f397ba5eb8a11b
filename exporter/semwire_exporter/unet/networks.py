"""The U-Nets: from (n, channels, h, w), with sides a multiple of `stride`, to logits at 1 / `scale`."""

import pickle
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from semwire.errors import InputError

_VGG16 = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def _conv(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class _Decoder(nn.Module):
    """From the coarsest features to the finest, adding each level's on the way."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.mix = nn.ModuleList(_conv(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, levels: list[Tensor]) -> Tensor:
        features = levels[-1]
        for skip, narrow, mix in reversed(list(zip(levels, self.narrow, self.mix, strict=False))):
            features = mix(skip + nn.functional.interpolate(narrow(features), scale_factor=2.0))
        return self.head(features)


class LightUNet(nn.Module):
    """The first convolution steps `scale` pixels, so no work is done at the image's own resolution."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.stride = scale << len(widths) - 1
        levels = [nn.Sequential(_conv(inputs, widths[0], scale, scale + 2), _conv(widths[0], widths[0]))]
        levels += [nn.Sequential(_conv(fine, coarse, 2), _conv(coarse, coarse)) for fine, coarse in pairwise(widths)]
        levels[-1].append(_conv(widths[-1], widths[-1]))
        self.levels = nn.ModuleList(levels)
        self.decoder = _Decoder(widths, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.decoder([features := level(features) for level in self.levels])


class CoarseToFine(nn.Module):
    """A light U-Net says roughly where things are, and two thin layers at full resolution correct it."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], scale: int) -> None:
        super().__init__()
        self.coarse = LightUNet(inputs, outputs, widths, scale)
        self.fine = nn.Sequential(_conv(inputs + outputs, 8), nn.Conv2d(8, outputs, 3, padding=1))
        self.scale = 1
        self.stride = self.coarse.stride

    def forward(self, image: Tensor) -> Tensor:
        rough = nn.functional.interpolate(self.coarse(image), scale_factor=float(self.coarse.scale), mode="bilinear")
        return rough + self.fine(torch.cat([image, rough], dim=1))


class Vgg16UNet(nn.Module):
    """`features` has the layout, and so the state dict's keys, of torchvision's VGG-16."""

    scale = 1
    stride = 16

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.adapt = nn.Identity() if inputs == 3 else nn.Conv2d(inputs, 3, 1)
        self.features = nn.Sequential()
        width = 3
        for level in _VGG16:
            for wider in level:
                self.features.extend([conv := nn.Conv2d(width, wider, 3, padding=1), nn.ReLU()])
                nn.init.kaiming_normal_(conv.weight)
                width = wider
            self.features.append(nn.MaxPool2d(2))
        self.decoder = _Decoder([level[-1] for level in _VGG16], outputs)

    def forward(self, image: Tensor) -> Tensor:
        features = self.adapt(image)
        levels = []
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                levels.append(features)
            features = layer(features)
        return self.decoder(levels)

    def load_imagenet(self, path: Path) -> None:
        try:
            weights = torch.load(path, map_location="cpu", weights_only=True)
            self.features.load_state_dict({key: weights[f"features.{key}"] for key in self.features.state_dict()})
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, TypeError) as error:
            raise InputError(
                "bad_file", f"{path} is not the state dict of a VGG-16 without batch norm ({error!r:.120})"
            ) from None
