"""The small network under site detectors and pose models: a pretrained backbone and one feature map."""

import logging

import timm
import torch
from torch import nn
from torch.nn import functional

from fieldstation.models.train.export import FromPixels

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
BACKBONE_LICENCE = "Apache-2.0"


class _StridedDepthwise(nn.Module):
    """The same result as `conv`.

    On a CPU, its gradient at stride 2 takes ten times as long as at stride 1.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        conv = self.conv
        if not (self.training and features.requires_grad):
            return conv(features)
        dense = functional.conv2d(features, conv.weight, conv.bias, 1, conv.padding, groups=conv.groups)
        return dense[:, :, ::2, ::2].contiguous(memory_format=torch.channels_last)


def _quicken(backbone: nn.Module) -> None:
    """Freeze the layers above stride 8 and the depthwise ones: few weights, but most of a step's time."""
    last_early = f"{backbone.feature_info.info[1]['module']}."  # type: ignore[union-attr, index]
    names, weights = zip(*backbone.named_parameters(), strict=True)
    for early in weights[: max(i for i, name in enumerate(names) if name.startswith(last_early)) + 1]:
        early.requires_grad_(False)
    for parent in list(backbone.modules()):
        for name, conv in parent.named_children():
            if isinstance(conv, nn.Conv2d) and conv.groups > 1:
                conv.requires_grad_(False)
                if conv.stride == (2, 2):
                    setattr(parent, name, _StridedDepthwise(conv))


def conv_block(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    # The norm undoes the scale. From small weights, Adam's first steps would make every channel the same.
    nn.init.normal_(conv.weight, std=0.08)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Features(nn.Module):
    """RGB uint8 (batch, height, width, 3) to (batch, `width`, height / stride, width / stride).

    The backbone is cut at `deepest` stride: small animals gain nothing from its last stage.
    """

    def __init__(self, stride: int, deepest: int = 32) -> None:
        super().__init__()
        strides = [s for s in (4, 8, 16, 32) if stride <= s <= deepest]
        levels = [s.bit_length() - 2 for s in strides]
        self.from_pixels = FromPixels()
        logging.getLogger("timm").setLevel(logging.ERROR)  # it reports the classifier that we leave out
        self.backbone = timm.create_model(BACKBONE, pretrained=True, features_only=True, out_indices=levels)
        _quicken(self.backbone)
        widths = [{4: 32, 8: 48, 16: 96, 32: 128}[s] for s in strides]
        self.width = widths[0]
        channels = self.backbone.feature_info.channels()
        self.deep_width = channels[-1]
        self.lateral = nn.ModuleList(conv_block(c, w, 1) for c, w in zip(channels, widths, strict=True))
        self.mix = nn.ModuleList(conv_block(w, w) for w in widths)
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in zip(widths[1:], widths, strict=False))

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The merged map, and the backbone's deepest."""
        levels = self.backbone(self.from_pixels(pixels))
        merged = self.mix[-1](self.lateral[-1](levels[-1]))
        for level in reversed(range(len(levels) - 1)):
            coarse = functional.interpolate(self.narrow[level](merged), scale_factor=2.0)
            merged = self.mix[level](self.lateral[level](levels[level]) + coarse)
        return merged, levels[-1]
