"""Sub-pixel alignment, for matchers to finish with."""

import torch
from safetensors import safe_open
from torch import nn

from rebair_sdk.inference import addon_files
from rebair_sdk.matching.matcher import Match, PairBatch
from rebair_sdk.ops import blur, pixel_grid, project, sample, upsample
from rebair_sdk.ops.colour import to_grey
from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.reference_batch import CELL
from rebair_sdk.ops.sizes import round_up, size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.refiner.agreement import ImageBands
from rebair_sdk.refiner.aligner import STRIDE, Aligner, Alignment, ImageEncoder
from rebair_sdk.refiner.config import AligningStageConfig
from rebair_sdk.refiner.inputs import RefinerInput

_CELL_BAND = 2
"""The finest band that an image enlarged four times still vouches for."""


class SubpixelAligner(nn.Module):
    """The aligner of the shipped add-on's first stage. It mends errors of up to some 8 pixels."""

    def __init__(self) -> None:
        super().__init__()
        stage = addon_files.read_manifest(addon_files.SHIPPED).addon.stages[0]
        assert isinstance(stage, AligningStageConfig)
        self.read_image = ImageEncoder(stage.channels[0])
        self.aligner = Aligner(stage.channels[0], stage.rounds)
        with safe_open(addon_files.SHIPPED / addon_files.WEIGHTS, "pt") as file:
            self.load_state_dict({n: file.get_tensor(f"stages.0.{n}") for n in self.state_dict()})
        self.to(memory_format=torch.channels_last).requires_grad_(False)

    def forward(self, pairs: PairBatch, start: Match | None = None) -> Match:
        """From R rough matches, or else the homographies. Confident where the textures agree."""
        references, whole = pairs.references, Region(0, 0, *size_of(pairs.images))
        size, grid = round_up(whole.size, STRIDE), pixel_grid(whole.size, pairs.images.device)
        # An enlarged input is the worse picture, and the aligner reads that anyway.
        image = pad_to(pairs.restored if pairs.images is pairs.observed else pairs.images, size)
        inputs = RefinerInput(pairs.restored, pairs.observed, pairs.scale).padded(size)
        bands = ImageBands(image, inputs.enlarged, references)
        rough = project(references.homographies, grid) if start is None else start.points()
        flow = references.cell_flow(rough, STRIDE)
        features = self.read_image.encode(image, inputs)
        points = self.aligner(features, bands, references, Alignment(flow)).points
        agreement = bands.compare(sample(to_grey(references.pixels), references.clamp(points)))
        likeness = blur(agreement.correlation[:, _CELL_BAND, :1]).clamp(0.2, 1) ** 4
        return Match(whole.of(points) - grid, whole.of(upsample(likeness, CELL)))
