"""`rebair train`."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from rich.progress import Progress as Bar
from typer import Exit, Option

import rebair_sdk
from rebair_sdk.cli import options
from rebair_sdk.cli.terminal import complain, progress_bar, say
from rebair_sdk.errors import RebairError

if TYPE_CHECKING:
    from rebair_sdk.training import Progress

_SECONDS_BETWEEN_LINES = 30


def train(
    data: Annotated[
        list[Path], Option(help="A folder for each scene, and loose photos; may be repeated.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The add-on's folder.")],
    backbone: options.Backbone = None,
    config: Annotated[
        str | None, Option(help="A TOML file of settings, or a name: from-nothing or paper.")
    ] = None,
    steps: Annotated[int | None, Option(help="Overrides the config's.")] = None,
    degradation: Annotated[str | None, Option(help=options.DEGRADATION_HELP)] = None,
    scales: Annotated[
        list[float] | None, Option("--scale", help="If not the backbone's; may be repeated.")
    ] = None,
    layout: Annotated[str | None, Option(help=options.LAYOUT_HELP)] = None,
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write curves and pictures in the add-on's folder.")
    ] = False,
    addon: Annotated[
        str | None,
        Option(help="Start from this folder, file, URL or hf://, not the shipped add-on."),
    ] = None,
    preset: Annotated[
        str | None, Option(help="Start from nothing: standard, tiny, general, small or large.")
    ] = None,
    split: Annotated[
        str, Option(help="auto, image, features, or the model's last layer.")
    ] = "auto",
    matchers: options.Matchers = None,
    settings: options.Settings = None,
    plugin: options.Plugin = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
) -> None:
    """Fine-tune the shipped add-on behind a frozen backbone. Run it again to resume."""
    import torch

    run = rebair_sdk.TrainConfig.from_toml(config) if config else rebair_sdk.TrainConfig()
    given = {
        "steps": steps,
        "degradation": degradation,
        "scales": scales or None,
        "layout": layout,
        "tensorboard": tensorboard or None,
        "addon": None if preset is None else rebair_sdk.AddonConfig(preset=cast(Any, preset)),
    }
    run = run.replace(**{name: value for name, value in given.items() if value is not None})
    torch.manual_seed(run.seed)
    with rebair_sdk.join_processes(device) as processes:
        start = addon or run.addon
        begun = not start and processes.from_main(lambda: _addon_of_run(output))
        restorer = options.wrapped(
            backbone,
            start or begun or "auto",
            matchers,
            settings,
            plugin=plugin,
            split=split,
            precision=precision,
            device=device,
        )
        if not (start or begun) and split == "auto" and restorer.backbone.spec.split:
            restorer.add_feature_paths()
        try:
            with progress_bar(processes.is_main) as bar:
                show = _Display(bar).show if processes.is_main else lambda progress: None
                last = rebair_sdk.train(
                    restorer, data, output, run, on_progress=show, processes=processes
                )
        except KeyboardInterrupt:
            if processes.is_main:
                complain(f"Stopped. The work so far is in {output}: run the same command to go on.")
            raise Exit(130) from None
    if not processes.is_main:
        return
    if last.loss is None:
        say(f"{output} has had its {last.done} steps already: raise --steps to train further.")
    else:
        name = f"the add-on for {restorer.backbone.name}"
        say(f"Saved {name} in {output} after {last.done} steps. {last.verdict()}")


def _addon_of_run(output: Path) -> str | None:
    """A run goes on with the add-on that it began with, whatever the default was then."""
    from rebair_sdk.inference.addon_files import read_metadata
    from rebair_sdk.training.checkpoint import NAME, Checkpoint

    with suppress(RebairError, LookupError, ValueError, TypeError):
        return str(output) if json.loads(read_metadata(output / NAME)["run"])["step"] else None
    # Without a checkpoint that can be read, this says what is wrong with the folder, if anything.
    Checkpoint.find(output)
    return None


def _gain(progress: Progress) -> str:
    if progress.gain is None:
        return ""
    verdict = "" if progress.is_better else ", no better so far"
    return f", gain {progress.gain:+.2f} dB (shipped: {progress.shipped_gain:+.2f}{verdict})"


class _Display:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, bar: Bar) -> None:
        self._bar, self._task = bar, bar.add_task("Starting", total=None)
        self._phase, self._printed_at = "", 0.0

    def show(self, progress: Progress) -> None:
        text = progress.phase.capitalize() + _gain(progress)
        if progress.phase != self._phase:
            self._phase = progress.phase
            self._bar.reset(self._task, total=progress.total, completed=progress.done)
        self._bar.update(self._task, completed=progress.done, description=text)
        left = self._bar.tasks[0].time_remaining
        if (
            self._bar.disable
            and left
            and time.monotonic() - self._printed_at > _SECONDS_BETWEEN_LINES
        ):
            self._printed_at = time.monotonic()
            complain(
                f"{text}: {progress.done}/{progress.total}, {timedelta(seconds=round(left))} left"
            )
