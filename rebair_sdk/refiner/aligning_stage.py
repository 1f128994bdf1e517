"""A stage that aligns each reference for itself, relights it, and borrows its pixels.

The planes, their order and their scaling are part of the weights' format.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_sdk import ops
from rebair_sdk.ops.colour import to_grey
from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.reference_batch import CELL, ReferenceBatch
from rebair_sdk.ops.sizes import round_up, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.refiner.agreement import NOISE_FLOOR, PLANES, ImageBands, log_energy
from rebair_sdk.refiner.aligner import (
    ROUGHNESS_PLANES,
    STATE_CHANNELS,
    STRIDE,
    Aligner,
    Alignment,
    ImageEncoder,
)
from rebair_sdk.refiner.config import AligningStageConfig
from rebair_sdk.refiner.inputs import DETAIL_GAIN, RefinerInput, StageOutput

_FOLD, _AREA = AligningStageConfig.fold, AligningStageConfig.fold**2
"""The finest features stand for 2x2 pixels."""
_WIDTH, _HEADS, _LOGIT_LIMIT = 32, 4, 15
_BANDS = 3
_OUTPUTS = {"residual": 3, "gate_of_earlier_stages": 1, "gates_of_bands": _BANDS}


class AligningStage(nn.Module):
    """Everything that it writes passes through layers that start at zero."""

    def __init__(self, config: AligningStageConfig, feature_channels: int | None) -> None:
        super().__init__()
        width, self.least_sharpness = config.channels[0], config.least_sharpness
        self.read_image = ImageEncoder(width)
        self.aligner = Aligner(width, config.rounds)
        self.context = ops.conv(width, _WIDTH, 1)
        self.read_reference = ops.conv(6 * _AREA, _WIDTH)
        self.read_cells = ops.conv(PLANES + ROUGHNESS_PLANES + 2 * _BANDS + STATE_CHANNELS, 64, 1)
        self.encode_reference = ops.UNet((_WIDTH, 0, 1), (64, 1, 1), (64, 1, 0))
        self.attention = ops.output_conv(_WIDTH, [0] * (_HEADS + _AREA))
        self.read_mixed = ops.conv(_WIDTH + _HEADS + 4 * _AREA, width)
        levels = zip(config.channels, config.blocks, config.blocks, strict=True)
        self.fuse = ops.UNet(*levels)
        self.write_image = ops.output_conv(width, [0] * sum(_OUTPUTS.values()) * _AREA)
        if feature_channels:
            self.read_features = ops.output_conv(feature_channels * _AREA, [0] * width, 1)
            self.write_features = ops.output_conv(width, [0] * feature_channels * _AREA, 1)

    def forward(
        self,
        inputs: RefinerInput,
        image: Tensor,
        features: Tensor | None,
        references: ReferenceBatch,
        start: Alignment,
    ) -> tuple[StageOutput, Alignment]:
        """`image` (N x 3 x H x W) and `features` (N x C x H x W) are the result so far."""
        whole, size = Region(0, 0, *size_of(image)), round_up(size_of(image), STRIDE)
        inputs, image = inputs.padded(size), pad_to(image, size)
        own = self.read_image.encode(image, inputs)
        if features is not None:
            own = own + self.read_features(ops.fold([pad_to(features, size)], _FOLD))
        bands = ImageBands(image, inputs.enlarged, references)
        alignment = self.aligner(own, bands, references, start)
        points = alignment.points
        exists = references.holds(points).float()
        proposal, encoded, usable = self._read_references(
            inputs, image, own, bands, references, alignment, references.clamp(points), exists
        )

        # A softmax over each image's references and "none". Bounded logits make it two plain sums.
        logits = ops.unfold(self.attention(encoded))
        by_head, by_pixel = (_LOGIT_LIMIT * (logits / _LOGIT_LIMIT).tanh()).exp().split(_HEADS, 1)
        by_head = by_head * usable[..., ::_FOLD, ::_FOLD]
        by_pixel = ops.unfold(by_pixel, _FOLD) * usable
        head_total = 1 + references.sum_by_image(by_head, len(image))
        pixel_total = 1 + references.sum_by_image(by_pixel, len(image))
        weights = ops.fold([by_head / references.for_each(head_total)]).permute(0, 2, 3, 1)
        values = encoded.permute(0, 2, 3, 1).unflatten(3, (_HEADS, -1)) * weights[..., None]
        mixed = references.sum_by_image(values.flatten(3), len(image)).permute(0, 3, 1, 2)
        shares, attention = by_pixel / references.for_each(pixel_total), 1 - 1 / pixel_total
        borrowed = references.sum_by_image(shares * proposal, len(image))

        planes = [
            mixed,
            ops.fold([head_total.log() / 2]),
            ops.fold([DETAIL_GAIN * borrowed, attention], _FOLD),
        ]
        fused = self.fuse(own + self.read_mixed(torch.cat(planes, 1)))
        written = ops.unfold(self.write_image(fused), _FOLD)
        residual, earlier, gates = written.split(list(_OUTPUTS.values()), 1)
        # Scaled by the attention paid, so that without a usable reference nothing changes.
        scaling = attention / DETAIL_GAIN
        change = (residual * scaling).addcmul(earlier, image - inputs.restored)
        for gate, band in zip(gates.split(1, dim=1), _split(borrowed), strict=True):
            change = change.addcmul(gate, band)
        if features is not None:
            features = whole.of(ops.unfold(self.write_features(fused), _FOLD) * scaling)
        return StageOutput(whole.of(change), features, whole.of(shares)), alignment

    def _read_references(
        self,
        inputs: RefinerInput,
        image: Tensor,
        own: Tensor,
        bands: ImageBands,
        references: ReferenceBatch,
        alignment: Alignment,
        points: Tensor,
        exists: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What each would add (R x 3 x H x W), its features, and where it may be used (in 0..1)."""
        warped = ops.sample(references.pixels, points)
        agreement = bands.compare(to_grey(warped))
        contrast = bands.contrast(agreement)
        relit = _relit(warped, contrast, inputs.restored, references)
        proposal, grey = relit - references.for_each(image), to_grey(relit.detach())
        pixels = {
            "proposal": DETAIL_GAIN * proposal,
            "detail": (grey - ops.blur(grey)).mul_(DETAIL_GAIN),
            # Sampling between pixels blurs, and the network may make up for that.
            "between_pixels": _between_pixels(points.detach()),
            "exists": exists,
        }
        cells = {
            "agreement": agreement.planes,
            "roughness": ops.flow_roughness(alignment.flow.detach()),
            "support": _support_in_input(grey, inputs, references),
        }
        assert alignment.state is not None
        fine = self.read_reference(ops.fold(list(pixels.values()), _FOLD))
        coarse = self.read_cells(torch.cat([ops.fold(list(cells.values())), alignment.state], 1))
        encoded = self.encode_reference(fine + references.for_each(self.context(own)), coarse)
        if not self.least_sharpness:
            return proposal, encoded, exists
        # What is blurrier than the image has nothing to give, and would pass its blur on.
        sharp = (bands.sharpness(agreement, contrast) / self.least_sharpness - 1).clamp_(0, 1)
        return proposal, encoded, exists * ops.upsample(sharp, CELL)


def _split(planes: Tensor) -> list[Tensor]:
    """Fine, middle and coarse bands that add up to `planes`."""
    soft, softer = ops.blur(planes), ops.blur(ops.blur(planes, ops.WIDE), ops.WIDE)
    return [planes - soft, soft - softer, softer]


def _relit(
    warped: Tensor, contrast: Tensor, restored: Tensor, references: ReferenceBatch
) -> Tensor:
    """With the local contrast and colour of the backbone's output."""
    ours, theirs = (ops.blur(F.avg_pool2d(p.detach(), CELL), ops.WIDE) for p in (restored, warped))
    offset = references.for_each(ours).addcmul(contrast, theirs, value=-1)
    return ops.upsample(offset, CELL).addcmul(ops.upsample(contrast, CELL), warped)


def _between_pixels(points: Tensor) -> Tensor:
    """-1 on a pixel's centre, and 1 on its corner."""
    return (points - points.round()).abs_().sum(1, keepdim=True).mul_(2).sub_(1)


def _support_in_input(grey: Tensor, inputs: RefinerInput, references: ReferenceBatch) -> Tensor:
    """For each band and cell: how much of the proposed change the input bears out, and its energy.

    True detail that a denoiser took out is still in what it removed.
    """
    restored = to_grey(inputs.restored.detach())
    removed = torch.cat(_split(to_grey(inputs.enlarged.detach()) - restored), 1)
    proposed = torch.cat(_split(grey - references.for_each(restored)), 1)
    products = [
        F.avg_pool2d(proposed * other, CELL) for other in (references.for_each(removed), proposed)
    ]
    found, energy = ops.blur(torch.cat(products, 1), ops.WIDE).chunk(2, 1)
    share = (2 * found / (energy + 10 * NOISE_FLOOR)).clamp_(-3, 3)
    return torch.cat([share, log_energy(energy + NOISE_FLOOR)], 1)
