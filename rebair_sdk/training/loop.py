"""`train`: from folders of photos to a saved add-on."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from rebair_sdk import addon_files
from rebair_sdk.errors import RebairError
from rebair_sdk.files import PathLike, as_path, sole_use
from rebair_sdk.layouts import check_one_damage, read_scenes
from rebair_sdk.metrics import psnr
from rebair_sdk.processes import ALONE, Processes
from rebair_sdk.restorer import Restorer
from rebair_sdk.training.batch import Feed
from rebair_sdk.training.board import MOST_PICTURES, Board
from rebair_sdk.training.cache import load_examples, matcher_settings
from rebair_sdk.training.cached_feed import CachedFeed
from rebair_sdk.training.checkpoint import Checkpoint
from rebair_sdk.training.config import TrainConfig
from rebair_sdk.training.jobs import Task, make_jobs
from rebair_sdk.training.learner import Learner
from rebair_sdk.training.live_feed import LiveFeed
from rebair_sdk.training.plan import Planner, digest, digest_photos
from rebair_sdk.training.progress import Progress, stop_requests
from rebair_sdk.training.schedule import Schedule

_SECONDS_BETWEEN_CHECKPOINTS = 60
_MAY_CHANGE_ON_RESUME = {
    "steps",
    "accumulate",
    "layout",
    "validate_every",
    "save_every",
    "tensorboard",
    "addon",
}
OnProgress = Callable[[Progress], None]


def train(
    restorer: Restorer,
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    config: TrainConfig | None = None,
    *,
    also: Sequence[Task] = (),
    cache: PathLike | None = None,
    on_progress: OnProgress = lambda progress: None,
    processes: Processes = ALONE,
) -> Progress:
    """Train the restorer's add-on in place and save it in `output`, resuming a run found there.

    Args:
        data: Folders of scenes and loose photos, or in another layout of docs/data.md.
        also: Further backbones to train behind, which makes an image-space add-on more general.
        cache: Where to keep matched examples for other runs. By default they are kept in
            `output` until the run ends.
        on_progress: Called after each example and each step.
        processes: From `join_processes`. Each takes `batch_size` crops, and the first one saves.

    Ctrl-C saves the run, then raises `KeyboardInterrupt`.
    """
    folders = [data] if isinstance(data, str | os.PathLike) else data
    output, config = as_path(output), config or TrainConfig()
    with ExitStack() as lock:
        processes.from_leader(lambda: lock.enter_context(sole_use(output)))
        run, own_cache = (
            _Run(restorer, folders, output, config, also, processes),
            output / ".examples",
        )
        progress = Progress("training", run.step, config.steps)
        if run.step < config.steps:
            with ExitStack() as stack, torch.enable_grad():
                if config.tensorboard and processes.leads:
                    run.board = stack.enter_context(closing(Board(output, run.step)))
                feed = run.feed(as_path(cache) if cache else own_cache, stack, on_progress)
                progress = run.optimise(feed, on_progress)
        processes.wait()
        shutil.rmtree(own_cache, ignore_errors=True)
    return progress


class _Run:
    def __init__(
        self,
        restorer: Restorer,
        folders: Sequence[PathLike],
        output: Path,
        config: TrainConfig,
        also: Sequence[Task],
        processes: Processes,
    ) -> None:
        if restorer.addon is None:
            raise RebairError(
                "There is no add-on to train: wrap the model with addon=AddonConfig()."
            )
        if config.addon and config.addon.stages != restorer.addon.config.stages:
            raise RebairError("The config describes another add-on than the one being trained.")
        self.restorer, self.addon, self.output = restorer, restorer.addon, output
        self.config, self.processes = config, processes
        self.board: Board | None = None
        self.crops = config.batch_size * config.accumulate * processes.count
        self.schedule = Schedule(config, len(self.addon.stages))
        self.jobs = make_jobs(restorer, config, also)
        self.scenes = [
            s for f in folders for s in read_scenes(f, config.layout, self.jobs[0].scale)
        ]
        check_one_damage(self.scenes, config.degradation)
        all_pairs = all(scene.damaged for scene in self.scenes)
        for job in self.jobs:
            if not (all_pairs and job.takes_pairs):
                job.degradation.check_damages(job.scale, job.backbone.name)
        # LMR's matches would fill terabytes.
        self.is_live = config.live_matching or any(scene.centres for scene in self.scenes)
        self.digests = digest_photos(self.scenes, quickly=self.is_live)
        self.learner = Learner(self.addon, restorer.precision, config, processes)
        self.checkpoint = Checkpoint(output, self._identity(), self.learner)
        self.step = self.checkpoint.resume(processes)

    def feed(self, cache: Path, stack: ExitStack, on_progress: OnProgress) -> Feed:
        restorer, config, jobs = self.restorer, self.config, self.jobs
        planner = Planner(self.scenes, jobs, config)
        if self.is_live:
            readers = stack.enter_context(ThreadPoolExecutor(min(config.batch_size, 8)))
            return LiveFeed(restorer, planner, jobs, config, readers)
        training = planner.each_photo()
        plans = training + planner.validation()
        examples = load_examples(
            restorer, plans, jobs, config, self.digests, cache, self.processes, on_progress
        )
        count, stages = len(training), len(self.addon.stages)
        return CachedFeed(examples[:count], examples[count:], stages, self.crops, config)

    def optimise(self, feed: Feed, on_progress: OnProgress) -> Progress:
        config, processes, size = self.config, self.processes, self.config.batch_size
        parts = processes.share([slice(n, n + size) for n in range(0, self.crops, size)])
        if processes.leads:
            self.checkpoint.save(self.step)
        saved_at, gain = time.monotonic(), None
        with stop_requests() as stop:
            while True:
                lesson = self.schedule[self.step]
                own_loss = self.learner.learn(feed.batches(self.step, parts), lesson, self.step)
                self.step += 1
                finished = self.step == config.steps
                if feed.validation and (finished or self.step % config.validate_every == 0):
                    gain = self._validate(feed, lesson.stages)
                loss = fmean(processes.gather(own_loss))
                progress = Progress("training", self.step, config.steps, loss, gain, lesson.rate)
                if self.board:
                    self.board.add_step(progress)
                on_progress(progress)
                stopping = any(processes.gather(stop.is_set()))
                due = time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS
                if config.save_every:
                    due = self.step % config.save_every == 0
                if (finished or stopping or due) and processes.leads:
                    self._save(progress)
                    saved_at = time.monotonic()
                if finished:
                    return progress
                if stopping:
                    # torchrun ends all processes as soon as one has left.
                    processes.wait()
                    raise KeyboardInterrupt

    @torch.no_grad()
    def _validate(self, feed: Feed, stages: frozenset[int]) -> float:
        def gain_on(number: int) -> float:
            batch = feed.validation[number]()
            draft, refined = batch.through(self.addon, self.restorer.precision, stages)
            if self.board and number < MOST_PICTURES * self.processes.count:
                pictures = draft.enlarged, draft.restored, refined.image, batch.target
                self.board.add_pictures(number, pictures, self.step)
            return psnr(refined.image, batch.target) - psnr(draft.restored, batch.target)

        gain = fmean(self.processes.map(gain_on, range(len(feed.validation))))
        if self.board:
            self.board.add_gain(gain, self.step)
        return gain

    def _save(self, progress: Progress) -> None:
        notes = {
            "Data": f"{len(self.digests)} photos of {len(self.scenes)} scenes",
            "Degradation": "given" if self.scenes[0].damaged else self.config.degradation,
            "Steps": f"{self.step} of {self.config.steps}",
        }
        if progress.gain is not None:
            notes["Gain at the last validation"] = f"{progress.gain:+.2f} dB"
        self.restorer.save_addon(self.output, notes)
        # Last, so that a run never counts as further along than the add-on beside it.
        self.checkpoint.save(self.step)

    def _identity(self) -> dict[str, Any]:
        manifest = addon_files.describe(
            self.addon, self.restorer.backbone, self.restorer.matcher_names
        )
        others = [[*job.describe(), job.weight] for job in self.jobs if not job.takes_pairs]
        return {
            "backbone": [*others, manifest.backbone.weights],
            "add-on": manifest.model_dump(mode="json", include={"addon", "feature_channels"}),
            "set of matchers": list(matcher_settings(self.restorer)),
            **self.config.model_dump(mode="json", exclude=_MAY_CHANGE_ON_RESUME),
            "set of photos": digest("".join(sorted(self.digests.values()))),
            "batch_size": self.crops,
            "number of steps, which sets where its phases start": self.schedule.starts,
        }
