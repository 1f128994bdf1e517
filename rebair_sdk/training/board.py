"""Curves and pictures for TensorBoard."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from rebair_sdk.errors import missing_extra
from rebair_sdk.files import check_can_write, writing
from rebair_sdk.pixels import to_bytes
from rebair_sdk.training.progress import Progress

FOLDER = "tensorboard"
MOST_PICTURES = 4


class Board:
    """What a killed run wrote after its last save, at `step`, is hidden."""

    def __init__(self, run: Path, step: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise missing_extra("TensorBoard", "tensorboard", "tensorboard") from error
        self._folder = run / FOLDER
        # TensorBoard would find out in a thread of its own.
        check_can_write(self._folder / "events")
        with writing(self._folder):
            self._writer = SummaryWriter(str(self._folder), purge_step=step + 1)

    def add_step(self, progress: Progress) -> None:
        with writing(self._folder):
            self._writer.add_scalar("train/loss", progress.loss, progress.done)
            self._writer.add_scalar("train/learning_rate", progress.learning_rate, progress.done)

    def add_gain(self, gain: float, step: int) -> None:
        with writing(self._folder):
            self._writer.add_scalar("validation/gain_db", gain, step)

    def add_pictures(self, number: int, pictures: Sequence[Tensor], step: int) -> None:
        """Input, backbone, result and target, each N x 3 x H x W, side by side."""
        row = to_bytes(torch.cat([picture[0] for picture in pictures], 2)).cpu()
        with writing(self._folder):
            self._writer.add_image(f"input_backbone_result_target/{number}", row, step)

    def close(self) -> None:
        with writing(self._folder):
            self._writer.close()
