"""One update of the add-on's weights."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

from rebair_sdk.errors import RebairError
from rebair_sdk.muon import make_optimizers, set_rate
from rebair_sdk.precision import Precision
from rebair_sdk.processes import Processes
from rebair_sdk.refiner.addon import Addon, Refined
from rebair_sdk.refiner.draft import Draft
from rebair_sdk.training.batch import Batch
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.schedule import Lesson

_UNRELATED_PENALTY = 0.002


class Learner:
    """The weights stay in float32. In fp16 the loss is scaled up, or gradients would vanish."""

    def __init__(
        self, addon: Addon, precision: Precision, config: TrainConfig, processes: Processes
    ) -> None:
        self.addon = addon
        self._precision, self._config, self._processes = precision, config, processes
        self.optimizers: list[Optimizer] = (
            make_optimizers(addon.parameters())
            if config.optimizer == "muon"
            else [torch.optim.Adam(addon.parameters())]
        )
        device = next(addon.parameters()).device
        self.scaler = torch.GradScaler(device.type, enabled=precision == "fp16")

    def learn(self, batches: Iterable[Batch], lesson: Lesson, step: int) -> float:
        """Add up the gradients of `accumulate` batches in each process. Returns this one's loss."""
        self.addon.zero_grad()
        total = 0.0
        for batch in batches:
            draft, refined = batch.through(self.addon, self._precision, lesson.stages)
            loss = self._loss(draft, refined, batch) / self._config.accumulate
            self.scaler.scale(loss).backward()
            total += loss.item()
        learning = [weight for weight in self.addon.parameters() if weight.grad is not None]
        self._processes.average([weight.grad for weight in learning if weight.grad is not None])
        optimizers = [optimizer for optimizer in self.optimizers if _has_gradients(optimizer)]
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
        if torch.nn.utils.clip_grad_norm_(learning, 1.0, foreach=True).isfinite():
            set_rate(optimizers, lesson.rate)
            for optimizer in optimizers:
                optimizer.step()
        # An overflow in fp16 costs a step, and lowers the scale for the next.
        elif self.scaler.get_scale() <= 1:
            raise RebairError(
                f"Training diverged at step {step + 1}: lower learning_rate, or use fp32."
            )
        self.scaler.update()
        return total

    def _loss(self, draft: Draft, refined: Refined, batch: Batch) -> Tensor:
        # Or it would learn to sharpen by guessing, and to credit any reference with that.
        related = batch.unrelated.new_zeros(len(batch.image))
        related = related.index_add(0, batch.owners, 1 - batch.unrelated)
        has_only_strangers = (related == 0).view(-1, 1, 1, 1)
        error = refined.image - torch.where(has_only_strangers, draft.restored, batch.target)
        if self._config.loss == "l1":
            fit = error.abs().mean()
        else:
            fit = (error.square().mean((1, 2, 3)) + 1e-6).sqrt().mean()
        # The add-on could attend to a stranger and then ignore it, and `usage` would mislead.
        misplaced = (refined.usage.mean((1, 2, 3)) * batch.unrelated).sum() / len(batch.image)
        return fit + _UNRELATED_PENALTY * misplaced


def _has_gradients(optimizer: Optimizer) -> bool:
    return any(w.grad is not None for group in optimizer.param_groups for w in group["params"])
