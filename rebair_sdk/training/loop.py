"""`train`: from folders of photos to a saved add-on."""

import copy
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from rebair_sdk.data.datasets import check_one_damage, read_scenes
from rebair_sdk.errors import RebairError
from rebair_sdk.inference.addon_files import describe, read_addon, read_manifest
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.inference.wrapping import wrap
from rebair_sdk.training.batches import make_batch
from rebair_sdk.training.checkpoint import Checkpoint
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.dataset import Pool, digest_photos
from rebair_sdk.training.progress import Progress, stop_requests
from rebair_sdk.training.schedule import Schedule
from rebair_sdk.training.tasks import Task, load_tasks
from rebair_sdk.training.tensorboard_log import TensorBoardLog
from rebair_sdk.training.trainer import Trainer
from rebair_sdk.training.validation import Validation, choose_scenes, is_better
from rebair_sdk.utils.distributed import ALONE, Processes
from rebair_sdk.utils.files import PathLike, as_path, sole_use

_SECONDS_BETWEEN_CHECKPOINTS, _STEPS_BETWEEN_LOGS, _MOST_READERS = 60, 10, 8
_MAY_CHANGE_ON_RESUME = {
    *("steps", "accumulate", "layout", "addon"),
    *("validate_every", "save_every", "tensorboard", "fall_back"),
}
OnProgress = Callable[[Progress], None]


def train(
    restorer: Restorer,
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    config: TrainConfig | None = None,
    *,
    also: Sequence[Task] = (),
    train_matcher: bool = False,
    on_progress: OnProgress = lambda progress: None,
    processes: Processes = ALONE,
) -> Progress:
    """Train the restorer's add-on in place and save it in `output`, resuming a run found there.

    Args:
        data: Folders of scenes and loose photos, or in another layout of docs/data.md.
        also: Further backbones to train behind, which makes an image-space add-on more general.
        train_matcher: Also train the first matcher in place. Only the checkpoint keeps it.
        on_progress: Called after each scene that is read, and each step.
        processes: From `join_processes`. Each takes `batch_size` crops, and the first one saves.

    Ctrl-C saves the run, then raises `KeyboardInterrupt`.
    """
    folders = [data] if isinstance(data, str | os.PathLike) else data
    output, config = as_path(output), config or TrainConfig()
    with ExitStack() as stack, torch.enable_grad():
        processes.from_main(lambda: stack.enter_context(sole_use(output)))
        run = _Run(restorer, folders, output, config, also, train_matcher, processes)
        progress = Progress("training", run.step, config.steps)
        if run.step < config.steps:
            progress = run.optimize(stack, progress, on_progress)
        else:
            # The checkpoint's weights are not those that were saved if the run fell back.
            saved = processes.from_main(lambda: read_addon(output, read_manifest(output)))
            run.addon.load_state_dict(saved.state_dict())
        processes.wait()
    return progress


class _Run:
    def __init__(
        self,
        restorer: Restorer,
        folders: Sequence[PathLike],
        output: Path,
        config: TrainConfig,
        also: Sequence[Task],
        train_matcher: bool,
        processes: Processes,
    ) -> None:
        if restorer.addon is None:
            raise RebairError('There is no add-on to train: wrap the model with addon="auto".')
        if config.addon and config.addon.stages != restorer.addon.config.stages:
            raise RebairError("The config describes another add-on than the one being trained.")
        self.restorer, self.addon, self.output = restorer, restorer.addon, output
        self.processes, self.tasks = processes, load_tasks(restorer, config, also)
        scale = self.tasks[0].scale
        self.scenes = [scene for f in folders for scene in read_scenes(f, config.layout, scale)]
        check_one_damage(self.scenes, config.degradation)
        if config.scales[1:] and any(scene.damaged for scene in self.scenes):
            raise RebairError("Damaged and clean pairs have one scale: give at most that one.")
        for task in self.tasks:
            if not (task.takes_pairs and all(scene.damaged for scene in self.scenes)):
                task.degradation.check_damages(task.scale, task.backbone.name)

        saved = processes.from_main(lambda: Checkpoint.find(output))
        began = saved.identity if saved else {}
        self.config = processes.from_main(lambda: config.completed(restorer, began, processes))
        assert self.config.batch_size
        self.crops = self.config.batch_size * config.accumulate * processes.count
        self.schedule = Schedule(self.config, len(self.addon.stages))
        self.trainer = Trainer(restorer.network, self.config, processes, train_matcher)
        self.identity = self._identity(began)
        if saved:
            saved.check_same_run(self.identity, output)
        self.step = saved.step if saved else 0
        self.fine_tunes = saved.fine_tunes_shipped if saved else restorer.addon_name == "shipped"
        (saved or processes.from_main(self._checkpoint)).restore(self.trainer)

    def optimize(self, stack: ExitStack, progress: Progress, on_progress: OnProgress) -> Progress:
        config, processes, task = self.config, self.processes, self.tasks[0]
        board = None
        if config.tensorboard and processes.is_main:
            board = stack.enter_context(closing(TensorBoardLog(self.output, self.step)))
        training, held_out, words = choose_scenes(self.scenes, config.validation_share)
        readers = ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_READERS))
        stack.callback(readers.shutdown, cancel_futures=True)
        pool = Pool(training, task, config, readers)
        pool.after(self.step * self.crops, lambda *n: on_progress(Progress("reading", *n)))
        validation = Validation(held_out, task, config.longest_side, processes)
        own = copy.copy(self.restorer)
        own.adaptation = None  # Its gain would be credited to the add-on.
        shipped = wrap(task.backbone, precision=own.asked_precision, tile=task.backbone.tile)
        shipped_gains = validation.gains(shipped)
        progress = replace(progress, shipped_gain=fmean(shipped_gains), scenes=words)

        if processes.is_main:  # An output that cannot be written is found before the work.
            self._checkpoint().save(self.output)
        size = self.crops // processes.count // config.accumulate
        saved_at, stop = time.monotonic(), stack.enter_context(stop_requests())
        while True:
            scheduled, first = self.schedule[self.step], self.step * self.crops
            make = partial(make_batch, pool.after(first), self.tasks, config, self.step)
            starts = processes.share(range(first, first + self.crops, size))
            self.trainer.learn((make(range(n, n + size)) for n in starts), scheduled)
            self.step += 1
            progress = replace(progress, done=self.step, learning_rate=scheduled.rate)
            finished = self.step == config.steps
            if finished or self.step % _STEPS_BETWEEN_LOGS == 0:
                loss = fmean(processes.gather(self.trainer.read_loss(self.step)))
                progress = replace(progress, loss=loss)
                if board:
                    board.add_step(progress)
            if finished or self.step % config.validate_every == 0:
                better = is_better(gains := validation.gains(own), shipped_gains)
                progress = replace(progress, gain=fmean(gains), is_better=better)
                if board:
                    board.add_validation(progress, validation.pictures)
            on_progress(progress)
            stopping = any(processes.gather(stop.is_set()))
            due = time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
            if config.save_every:
                due = self.step % config.save_every == 0
            if finished or stopping or due:
                checkpoint = self._checkpoint()
                if finished and self.fine_tunes and config.fall_back and not progress.is_better:
                    self.addon.start_from(shipped.network.addon)
                    progress = replace(progress, fell_back=True)
                if processes.is_main:
                    self.restorer.save_addon(self.output, self._notes(progress))
                    # Last, so that a run never counts as further along than the add-on beside it.
                    checkpoint.save(self.output)
                saved_at = time.monotonic()
            if finished:
                return progress
            if stopping:
                # torchrun ends all processes as soon as one has left.
                processes.wait()
                raise KeyboardInterrupt

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint.of(self.trainer, self.step, self.identity, self.fine_tunes)

    def _notes(self, progress: Progress) -> dict[str, str]:
        photos = {path for scene in self.scenes for path in scene.files}
        return {
            "Data": f"{len(photos)} photos of {len(self.scenes)} scenes",
            "Degradation": "given" if self.scenes[0].damaged else self.config.degradation,
            "Steps": f"{self.step} of {self.config.steps}",
            "Last validation": progress.verdict(),
        }

    def _identity(self, began: dict[str, Any]) -> dict[str, Any]:
        scenes, matchers = self.scenes, self.restorer.network.stage_matchers
        manifest = describe(self.addon, self.restorer.backbone, matchers)
        others = [[*task.describe(), task.weight] for task in self.tasks if not task.takes_pairs]
        by_name = sum(len(scene.files) for scene in scenes) > self.config.pool_size
        if began:  # Format 1 knew them by name where it matched them live.
            was_live = began.get("live_matching") or bool(scenes[0].centres)
            by_name = began.get("photos by name", was_live)
        return {
            "backbone": [*others, manifest.backbone.weights],
            "add-on": manifest.model_dump(mode="json", include={"addon", "feature_channels"}),
            "set of matchers": [matcher and matcher.signature for matcher in matchers],
            "choice of train_matcher": "matcher" in self.trainer.trained,
            **self.config.model_dump(mode="json", exclude=_MAY_CHANGE_ON_RESUME),
            "photos by name": by_name,
            "set of photos": digest_photos(scenes, by_name),
            "batch_size": self.crops,
            "number of steps, which sets where its phases start": self.schedule.starts,
        }
