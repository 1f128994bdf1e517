"""Curves and pictures for TensorBoard."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from rebair_sdk.errors import missing_extra
from rebair_sdk.ops import to_bytes
from rebair_sdk.training.progress import Progress
from rebair_sdk.utils.files import check_can_write, writing

FOLDER = "tensorboard"


class TensorBoardLog:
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

    def add_validation(self, progress: Progress, pictures: Sequence[Tensor]) -> None:
        """Each picture is 1 x 3 x H x W in 0..1."""
        writer, step = self._writer, progress.done
        with writing(self._folder):
            writer.add_scalar("validation/gain_db", progress.gain, step)
            writer.add_scalar("validation/shipped_gain_db", progress.shipped_gain, step)
            for number, picture in enumerate(pictures):
                writer.add_image(
                    f"input_backbone_result_target/{number}", to_bytes(picture[0]), step
                )

    def close(self) -> None:
        with writing(self._folder):
            self._writer.close()
