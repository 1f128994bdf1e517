"""Dense matching at an eighth of the size: compare cells, then let good matches spread.

The planes, their order and their scaling are part of the weights' format.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_flow.volume import MARGIN, CostVolume
from rebair_sdk import Match, Matcher, Region, ops
from rebair_sdk.ops import pad_to, size_of
from rebair_sdk.plugin import Correspondences, PairBatch, PathLike, read_weights

WEIGHTS = Path(__file__).parent / "weights" / "coarse.safetensors"
CELL = 8

_DESCRIPTOR, _CONTEXT = 64, 32
_SHARPNESS, _ABSENCE_PENALTY = 20, 10
"""A score is this many times a cosine, less the penalty for a cell that is off the reference."""
_WINDOW, _NEIGHBOURS, _DILATIONS = 7, 5, (3, 2, 1)
"""In each round a cell reads the scores around its flow, and may take a neighbour's or none."""
_OFFERS, _OWN_OFFER = _NEIGHBOURS**2 + 1, _NEIGHBOURS**2 // 2
_FLOW_LOSS, _SCORE_LOSS = 0.04, 0.08
_INPUTS = {"scores": _WINDOW**2 + _OFFERS, "roughness": 3, "best": 2, "context": _CONTEXT}


class CoarseMatcher(Matcher):
    role, capturable = "robust", True

    def __init__(self, weights: PathLike | None = WEIGHTS) -> None:
        """Without `weights` it is untrained."""
        super().__init__()
        self.describe = nn.Sequential(
            ops.conv(16, 48),
            ops.ResidualBlock(48),
            ops.conv(48, 96, 3, 2),
            ops.UNet((96, 1, 1), (128, 2, 0)),
            ops.conv(96, _DESCRIPTOR + _CONTEXT, 1),
        )
        self.distance_weight = nn.Parameter(torch.tensor(0.5))
        self.score_weight = nn.Parameter(torch.tensor(0.5))
        self.read = ops.conv(sum(_INPUTS.values()), 64, 1)
        self.update = ops.UNet((64, 1, 1), (96, 1, 0))
        self.write = ops.output_conv(
            64, [0, 0, 0] + [2 * (n == _OWN_OFFER) for n in range(_OFFERS)]
        )
        if weights:
            self.load_state_dict(read_weights(weights))
        self.to(memory_format=torch.channels_last)

    def search(self, images: Tensor, references: Tensor, owners: Tensor) -> Correspondences:
        """The images are turned four ways, since the descriptors depend on the angle."""
        turned = [images.rot90(turns, (2, 3)) for turns in range(1, 4)]
        descriptors = self._features(self._planes(torch.cat([references, images, *turned])))[0]
        theirs, *ours = descriptors.split([len(references)] + [len(images)] * 4)
        upright = torch.stack([one.rot90(-turns, (2, 3)) for turns, one in enumerate(ours)], 4)
        centres = ops.pixel_grid(size_of(theirs), images.device, CELL)
        queries = (_SHARPNESS * _every_third(upright)).flatten(2).mT
        scores = queries.index_select(0, owners) @ theirs.flatten(2)
        scores = scores.view(len(theirs), -1, 4 * scores.shape[2])
        best, index = scores.max(2, keepdim=True)
        probability = 1 / scores.sub_(best).exp_().sum(2).float()
        every = centres[0].flatten(1).T
        return Correspondences(
            _every_third(centres)[0].T, every[index[..., 0] % len(every)], probability
        )

    def match_batch(self, pairs: PairBatch) -> Match:
        flows, confidence = self._propagate(*self._compare(pairs))
        whole = Region(0, 0, *size_of(pairs.images))
        grid = ops.pixel_grid(whole.size, pairs.images.device)
        moved = whole.of(ops.upsample(CELL * flows[-1], CELL)) + grid
        points = ops.project(pairs.references.homographies, moved)
        return Match(points - grid, whole.of(ops.upsample(confidence, CELL)))

    def loss(self, pairs: PairBatch, flow: Tensor, known: Tensor) -> Tensor:
        """The error of each round's flow, and the cross-entropy of the true match's score."""
        volume, context = self._compare(pairs)
        truth, known = F.avg_pool2d(flow, 2), -F.max_pool2d(-known, 2)
        known = known * (truth.abs().amax(1, True) < MARGIN * CELL)
        entropy = volume.log_total - volume.look_up(truth[:, :, None] / CELL)
        loss = _SCORE_LOSS * ops.weighted_mean(entropy, known)
        for found in self._propagate(volume, context)[0]:
            loss = loss + _FLOW_LOSS * ops.flow_loss(CELL * found, truth, known, 0.7)
        return loss

    def _compare(self, pairs: PairBatch) -> tuple[CostVolume, Tensor]:
        """The scores, and the images' context for each reference."""
        references = pairs.references
        height, width = ops.round_up(size_of(pairs.images), 2 * CELL)
        margin, device = MARGIN * CELL, pairs.images.device
        grid = ops.pixel_grid((height + 2 * margin, width + 2 * margin), device) - margin
        points = ops.project(references.homographies, grid)
        exists = references.holds(points).float()
        laid_over = ops.sample(references.pixels, references.clamp(points), "bilinear")
        theirs, _ = self._features(self._planes(laid_over.sub_(0.5).mul_(exists).add_(0.5)))
        ours, context = self._features(self._planes(pad_to(pairs.images, (height, width))))

        # One more channel takes the penalty into the product.
        ours = F.pad(_SHARPNESS * ours, (0, 0, 0, 0, 0, 1), value=_ABSENCE_PENALTY)
        theirs = torch.cat([theirs, F.avg_pool2d(exists, CELL) - 1], 1)
        volume = CostVolume(references.for_each(ours), theirs, self.distance_weight)
        return volume, references.for_each(context)

    @staticmethod
    def _planes(images: Tensor) -> Tensor:
        """Colour, and texture of unit contrast, at half size."""
        half = F.avg_pool2d(images, 2)
        grey = ops.to_grey(half)
        texture = grey - ops.blur(grey, ops.WIDE)
        texture = texture * (ops.blur(texture.square(), ops.WIDE) + 1e-4).rsqrt()
        return ops.fold([4 * half - 2, texture], 2)

    def _features(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """For each cell, a descriptor of unit length in float32, and context for `update`."""
        descriptors, context = self.describe(planes).split([_DESCRIPTOR, _CONTEXT], 1)
        return F.normalize(descriptors.float(), dim=1), context

    def _propagate(self, volume: CostVolume, context: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each round's flow in cells, and the probability of the last one's surroundings."""
        flow, best, log_total = (x.detach() for x in (volume.flow, volume.best, volume.log_total))
        rounds = []
        window = ops.pixel_grid((_WINDOW, _WINDOW), flow.device).view(1, 2, -1, 1, 1) - _WINDOW // 2
        fixed = torch.cat([ops.fold([best / 5 - 3, best - log_total]), context], 1)
        for dilation in _DILATIONS:
            flow = flow.detach()
            flows = torch.cat([flow[:, :, None] + window, _offers(flow, dilation)], 2)
            scores = volume.look_up(flows) - best
            planes = torch.cat([ops.fold([scores / 4 + 1, ops.flow_roughness(flow)]), fixed], 1)
            written = ops.unfold(self.write(self.update(self.read(planes))))
            step, trust, preferences = written.split([2, 1, _OFFERS], 1)
            offers = _offers(torch.cat([flow + step, trust], 1), dilation)
            logits = (preferences + offers[:, 2]).addcmul(scores[:, -_OFFERS:], self.score_weight)
            flow = (offers[:, :2] * logits.softmax(1)[:, None]).sum(2)
            rounds.append(flow)
        near = scores[:, : _WINDOW**2].unflatten(1, (1, _WINDOW, _WINDOW))[:, :, 2:-2, 2:-2]
        return rounds, (near.exp().sum((2, 3)) * (best - log_total).exp()).clamp(max=1)


def _every_third(planes: Tensor) -> Tensor:
    """From N x C x h x w ... to N x C x K ...: cells that lie on diagonals, and not in columns."""
    return planes[:, :, :, int(planes.shape[3] % 3 == 0) :].flatten(2, 3)[:, :, ::3]


def _offers(planes: Tensor, dilation: int) -> Tensor:
    """R x C x OFFERS x h x w: each neighbour's, and zero."""
    return F.pad(ops.neighbours(planes, _NEIGHBOURS, dilation), (0, 0, 0, 0, 0, 1))
