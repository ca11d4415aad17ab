"""PSPNet (Zhao et al. 2017): a backbone dilated to stride 8, under a pooling pyramid."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

BINS = (1, 2, 3, 6)


def _block(inputs: int, outputs: int, size: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Pyramid(nn.Module):
    """Pool the features into each bin, upsample, concatenate with them, and convolve 3×3.

    Upsampling and convolution are both linear, so the pooled half of that convolution is applied
    to the 50 pooled cells before they are upsampled. The result is the same, for half the work.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = channels // len(BINS)
        self.levels = nn.ModuleList(nn.Sequential(*_block(channels, narrow, 1)) for _ in BINS)
        self.pooled_taps = nn.ModuleList(nn.Linear(narrow, 9 * narrow, bias=False) for _ in BINS)
        self.local = nn.Conv2d(channels, narrow, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(narrow)
        bound = (9 * 2 * channels) ** -0.5  # as for the single convolution that these make up
        for weight in (self.local.weight, *self.pooled_taps.parameters()):
            nn.init.uniform_(weight, -bound, bound)

    def forward(self, features: Tensor) -> Tensor:
        batch, _, height, width = features.shape
        across, down = [], []
        for size, level, taps in zip(BINS, self.levels, self.pooled_taps, strict=True):
            cells = level(pool(features, size)).permute(0, 2, 3, 1)
            tapped = taps(cells).view(batch, size, size, 3, 3, -1)
            rows = torch.einsum(
                "bijyxc,xwj->byiwc", tapped, _shifted_upsampling(size, width, cells)
            )
            across.append(rows.reshape(batch, 3 * size, -1))
            down.append(_shifted_upsampling(size, height, cells).transpose(0, 1).flatten(1))
        context = (torch.cat(down, 1) @ torch.cat(across, 1)).view(batch, height, width, -1)
        return functional.relu(self.norm(self.local(features) + context.permute(0, 3, 1, 2)))


def pool(features: Tensor, size: int) -> Tensor:
    """Adaptive average pooling, which Apple's GPUs lack unless `size` divides both sides."""
    down, across = (_bins(size, length, features) for length in features.shape[2:])
    rows = down @ features.permute(0, 2, 3, 1).flatten(2)
    return (across @ rows.unflatten(2, (features.shape[3], -1))).permute(0, 3, 1, 2)


def _bins(size: int, length: int, like: Tensor) -> Tensor:
    """(size, length): each row averages the places that its bin touches."""
    bins = torch.arange(size, device=like.device)[:, None]
    places = torch.arange(length, device=like.device)
    touched = ((places + 1) * size > bins * length) & (places * size < (bins + 1) * length)
    return (touched / touched.sum(dim=1, keepdim=True)).to(like.dtype)


def _shifted_upsampling(size: int, length: int, like: Tensor) -> Tensor:
    """Linear upsampling as each of a kernel's three taps sees it: (3, length, size)."""
    identity = torch.eye(size, device=like.device)[None]
    matrix = functional.interpolate(identity, length, mode="linear")[0].T
    padded = functional.pad(matrix, (0, 0, 1, 1))
    return torch.stack([padded[shift : shift + length] for shift in range(3)]).to(like.dtype)


class PSPNet(nn.Module):
    """`backbone` returns its last two stages. In training, the auxiliary logits come second."""

    def __init__(self, backbone: Any, n_classes: int, *, auxiliary: bool) -> None:
        super().__init__()
        middle, last = backbone.feature_info.channels()
        self.encoder = backbone
        self.pyramid = Pyramid(last)
        self.head = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(last // len(BINS), n_classes, 1))
        self.auxiliary = None
        if auxiliary:
            narrow = middle // 4
            layers = *_block(middle, narrow, 3), nn.Dropout2d(0.1), nn.Conv2d(narrow, n_classes, 1)
            self.auxiliary = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        def enlarge(logits: Tensor) -> Tensor:
            return functional.interpolate(logits.float(), images.shape[2:], mode="bilinear")

        middle, last = self.encoder(images)
        logits = enlarge(self.head(self.pyramid(last)))
        if self.training and self.auxiliary:
            return logits, enlarge(self.auxiliary(middle))
        return logits
