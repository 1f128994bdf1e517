"""One update of the add-on's weights, with no wait for the device."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rebair_sdk.errors import RebairError
from rebair_sdk.inference.backbone_features import BackboneFeatures
from rebair_sdk.inference.network import Matching, Network
from rebair_sdk.matching.matcher import PairBatch
from rebair_sdk.ops import resize, size_of, to_rgb
from rebair_sdk.refiner.inputs import RefinerInput
from rebair_sdk.training.batches import Batch
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.losses import alignment_loss, image_loss
from rebair_sdk.training.schedule import ScheduleStep
from rebair_sdk.utils.devices import computing_in
from rebair_sdk.utils.distributed import Processes
from rebair_sdk.utils.optim import make_optimizers, set_rate


class Trainer:
    """The weights stay in float32. In fp16 the loss is scaled up, or gradients would vanish."""

    def __init__(
        self, network: Network, config: TrainConfig, processes: Processes, trains_matcher: bool
    ) -> None:
        self._network, self._config, self._processes = network, config, processes
        self.trained = nn.ModuleDict({"addon": network.addon})
        if trains_matcher:
            self.trained["matcher"] = network.matchers[0].requires_grad_()
        weights = list(self.trained.parameters())
        self.optimizers: list[Optimizer] = (
            make_optimizers(weights) if config.optimizer == "muon" else [torch.optim.Adam(weights)]
        )
        self.scaler = torch.GradScaler(weights[0].device.type, enabled=network.precision == "fp16")
        self._records: list[Tensor] = []

    def learn(self, batches: Iterable[Batch], scheduled: ScheduleStep) -> None:
        """Add up the gradients of `accumulate` batches in each process, and take one step."""
        self.trained.zero_grad()
        losses = []
        for batch in batches:
            loss = self._loss(batch, scheduled.stages) / self._config.accumulate
            self.scaler.scale(loss).backward()
            losses.append(loss.detach())
        learning = [weight for weight in self.trained.parameters() if weight.grad is not None]
        gradients = [weight.grad for weight in learning if weight.grad is not None]
        self._processes.average(gradients)
        optimizers = [optimizer for optimizer in self.optimizers if _has_gradients(optimizer)]
        for optimizer in optimizers:
            self.scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(learning, 1.0)
        # After an overflow, clipping leaves only zeros and NaNs, and the weights must get neither.
        for gradient in gradients:
            gradient.nan_to_num_(0, 0, 0)
        set_rate(optimizers, scheduled.rate)
        for optimizer in optimizers:
            optimizer.step()
        self.scaler.update()
        self._records.append(torch.stack([torch.stack(losses).sum(), norm]))

    def read_loss(self, step: int) -> float:
        """The mean since the last call. This waits for the device."""
        losses, norms = torch.stack(self._records).cpu().T
        self._records = []
        # An overflow in fp16 only lowers the scale for the next step.
        if not norms.isfinite().all() and self.scaler.get_scale() <= 1:
            raise RebairError(
                f"Training diverged by step {step}: lower learning_rate, or use fp32."
            )
        return float(losses.nanmean())

    def _loss(self, batch: Batch, stages: frozenset[int]) -> Tensor:
        network, backbone, size = self._network, batch.task.backbone, size_of(batch.target)
        with torch.no_grad():
            feature_paths = BackboneFeatures(backbone, backbone.encode(batch.image, size), size)
            restored, enlarged = (
                to_rgb(resize(x, size)) for x in (feature_paths.decoded, batch.image)
            )
        scale = restored.new_full((len(restored),), batch.task.scale)
        inputs = RefinerInput(
            restored, enlarged, scale, feature_paths if network.addon.feature_channels else None
        )
        pairs = PairBatch(restored, batch.references, restored, enlarged, scale)
        matching = Matching(network.stage_matchers, pairs, cut=True)
        refined = network.addon(inputs, matching, network.precision, stages)
        # Warped features pay off late. By then penalties would have shut the attention for good.
        penalizes = not network.addon.config.warps_features
        loss = image_loss(refined, restored, batch, self._config.loss, penalizes)
        if not refined.alignments:
            return loss
        of_references, flow, known = alignment_loss(refined.alignments, batch)
        if "matcher" in self.trained and (matcher := network.stage_matchers[0]):
            with computing_in(network.precision, restored.device):
                of_references = of_references + matcher.loss(pairs, flow, known)
        # Each reference counts alike, whichever batch of the step it is in.
        return loss + of_references * len(flow) / len(restored)


def _has_gradients(optimizer: Optimizer) -> bool:
    return any(w.grad is not None for group in optimizer.param_groups for w in group["params"])
