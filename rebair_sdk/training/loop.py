"""`train`: from folders of photos to a saved add-on."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from rebair_sdk import addon_files
from rebair_sdk.backbones.loading import load_backbone
from rebair_sdk.degradations import Degradation
from rebair_sdk.errors import RebairError
from rebair_sdk.files import PathLike
from rebair_sdk.metrics import psnr
from rebair_sdk.refiner.addon import Addon, Refined
from rebair_sdk.restorer import Restorer
from rebair_sdk.scenes import Scene, find_scenes
from rebair_sdk.training.batches import Batch, Batches, Sample, collate
from rebair_sdk.training.checkpoint import Checkpoint
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.examples import Example, make_example, read_training_photo
from rebair_sdk.training.muon import make_optimizers, set_rate
from rebair_sdk.training.plan import Job, Task, digest, digest_photos, plan_examples
from rebair_sdk.training.progress import Progress, stop_requests

_SECONDS_BETWEEN_CHECKPOINTS = 60
_UNRELATED_PENALTY = 0.002
_MAY_CHANGE_ON_RESUME = {"steps", "validate_every", "addon"}


def train(
    restorer: Restorer,
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    config: TrainConfig | None = None,
    *,
    also: Sequence[Task] = (),
    cache: PathLike | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Progress:
    """Train the restorer's add-on in place and save it in `output`, resuming a run found there.

    Args:
        data: Folders that hold a subfolder for each scene, loose photos, or both.
        also: Further backbones to train behind, which makes an image-space add-on more general.
        cache: Where to keep matched examples for other runs. By default they are kept in
            `output` until the run ends.
        on_progress: Called after each example and each step.

    Ctrl-C saves the run, then raises `KeyboardInterrupt`.
    """
    folders = [data] if isinstance(data, str | os.PathLike) else data
    scenes = [scene for folder in folders for scene in find_scenes(folder)]
    run = _Run(restorer, scenes, Path(output).expanduser(), config or TrainConfig(), also)
    own_cache = run.output / ".examples"
    progress = Progress("training", run.step, run.config.steps)
    if run.step < run.config.steps:
        examples = run.load_examples(Path(cache).expanduser() if cache else own_cache, on_progress)
        with torch.enable_grad():
            progress = run.optimise(*examples, on_progress)
    shutil.rmtree(own_cache, ignore_errors=True)
    return progress


class _Run:
    def __init__(
        self,
        restorer: Restorer,
        scenes: list[Scene],
        output: Path,
        config: TrainConfig,
        also: Sequence[Task],
    ) -> None:
        if restorer.addon is None:
            raise RebairError(
                "There is no add-on to train: wrap the model with addon=AddonConfig()."
            )
        if restorer.precision == "fp16":
            raise RebairError("Gradients are too small for fp16: train in bf16 or fp32.")
        if config.addon and config.addon.stages != restorer.addon.config.stages:
            raise RebairError("The config describes another add-on than the one being trained.")
        self.restorer, self.scenes, self.output, self.config = restorer, scenes, output, config
        self.addon: Addon = restorer.addon
        self.jobs = _jobs(restorer, config, also)
        self.photo_digests = digest_photos(scenes)
        self.optimizers: list[Optimizer] = make_optimizers(self.addon, config.learning_rate)
        self.checkpoint = Checkpoint(output, self._identity(), self.addon, self.optimizers)
        addon_files.check_can_hold_addon(output)
        if (output / addon_files.WEIGHTS).exists() and not self.checkpoint.path.exists():
            raise RebairError(
                f"{output} holds an add-on but no run to resume: train into a new folder."
            )
        self.step = self.checkpoint.resume()

    def load_examples(
        self, cache: Path, on_progress: Callable[[Progress], None]
    ) -> tuple[list[Example], list[Example]]:
        """Those to train on and those to validate on, each made unless the cache has it."""
        config, stages = self.config, self.addon.config.stages
        shared = (
            self._matchers(),
            [(stage.match_against, stage.alignment == "pixels") for stage in stages],
            (config.longest_side, config.max_references),
        )
        contexts = [repr((shared, _describe(job))) for job in self.jobs]
        plans = plan_examples(self.scenes, self.jobs, config)
        paths = [cache / plan.file_name(self.photo_digests, contexts[plan.job]) for plan in plans]
        if not all(path.exists() for path in paths):
            # A bad photo is better found now than an hour in.
            for photo in self.photo_digests:
                read_training_photo(photo)
        training: list[Example] = []
        validation: list[Example] = []
        for number, (plan, path) in enumerate(zip(plans, paths, strict=True), 1):
            if not path.exists():
                make_example(plan, self.jobs[plan.job], self.restorer, config, path)
            (validation if plan.validates else training).append(Example(path, self.jobs[plan.job]))
            on_progress(Progress("matching", number, len(plans)))
        return training, validation

    def optimise(
        self,
        training: list[Example],
        validation: list[Example],
        on_progress: Callable[[Progress], None],
    ) -> Progress:
        config = self.config
        batches = Batches(training, len(self.addon.stages), config)
        self.checkpoint.save(self.step)
        saved_at, gain = time.monotonic(), None
        with stop_requests() as stop:
            while True:
                loss = self._take_step(batches[self.step])
                finished = self.step == config.steps
                if validation and (finished or self.step % config.validate_every == 0):
                    gain = fmean(self._gain(example) for example in validation)
                progress = Progress("training", self.step, config.steps, loss, gain)
                on_progress(progress)
                stopping = stop.is_set()
                overdue = time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
                if finished or stopping or overdue:
                    self._save(progress)
                    saved_at = time.monotonic()
                if finished:
                    return progress
                if stopping:
                    raise KeyboardInterrupt

    def _save(self, progress: Progress) -> None:
        notes = {
            "Data": f"{len(self.photo_digests)} photos of {len(self.scenes)} scenes",
            "Degradation": self.config.degradation,
            "Steps": f"{self.step} of {self.config.steps}",
        }
        if progress.gain is not None:
            notes["Gain at the last validation"] = f"{progress.gain:+.2f} dB"
        self.restorer.save_addon(self.output, notes)
        # Last, so that a run never counts as further along than the add-on beside it.
        self.checkpoint.save(self.step)

    def _take_step(self, batch: Batch) -> float:
        set_rate(self.optimizers, self.config.learning_rate, self.step, self.config.steps)
        loss = _loss(batch.through(self.addon, self.restorer.precision), batch, self.config)
        self.addon.zero_grad()
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(
            self.addon.parameters(), 1.0, foreach=True
        ).isfinite():
            raise RebairError(
                f"Training diverged at step {self.step + 1}: lower learning_rate, or use fp32."
            )
        for optimizer in self.optimizers:
            optimizer.step()
        self.step += 1
        return loss.item()

    @torch.no_grad()
    def _gain(self, example: Example) -> float:
        whole = Sample(example, example.whole, range(example.related))
        batch = collate([whole], len(self.addon.stages))
        refined = batch.through(self.addon, self.restorer.precision)
        return psnr(refined.image, batch.target) - psnr(batch.restored, batch.target)

    def _matchers(self) -> tuple[str, ...]:
        return tuple(matcher.label + matcher.options for matcher in self.restorer.matchers)

    def _identity(self) -> dict[str, Any]:
        manifest = addon_files.describe(
            self.addon, self.restorer.backbone, self.restorer.matcher_names
        )
        return {
            "backbone": [[*_describe(job), job.weight] for job in self.jobs[1:]]
            + [manifest.backbone.weights],
            "add-on": manifest.model_dump(mode="json", include={"addon", "feature_channels"}),
            "set of matchers": list(self._matchers()),
            "set of photos": digest("".join(sorted(self.photo_digests.values()))),
            **self.config.model_dump(mode="json", exclude=_MAY_CHANGE_ON_RESUME),
        }


def _jobs(restorer: Restorer, config: TrainConfig, also: Sequence[Task]) -> list[Job]:
    if also and restorer.addon and restorer.addon.feature_channels:
        raise RebairError('Only an add-on with split="image" can train behind several backbones.')
    jobs = [Job(restorer.backbone, Degradation(config.degradation), 1.0)]
    for task in also:
        backbone = load_backbone(task.model, device=restorer.device)
        jobs.append(Job(backbone, Degradation(task.degradation), task.weight))
    for job in jobs:
        job.degradation.check_damages(job.backbone.scale, job.backbone.name)
    return jobs


def _describe(job: Job) -> tuple[str, int, str]:
    backbone = job.backbone
    damage = job.degradation.text + (" in grey" if backbone.spec.channels == 1 else "")
    return backbone.fingerprint().weights, backbone.scale, damage


def _loss(refined: Refined, batch: Batch, config: TrainConfig) -> Tensor:
    error = refined.image - batch.target
    if config.loss == "l1":
        fit = error.abs().mean()
    else:
        fit = (error.square().mean((1, 2, 3)) + 1e-6).sqrt().mean()
    # The add-on could attend to a stranger and then ignore it, and `usage` would mislead.
    return fit + _UNRELATED_PENALTY * (refined.usage.mean((2, 3)) * batch.unrelated).sum(1).mean()
