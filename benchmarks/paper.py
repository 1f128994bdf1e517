"""Train and score what one table of the ReBaIR paper shows. docs/paper.md says what it needs.

torchrun --nproc-per-node 2 benchmarks/paper.py 1 --data DATA --weights WEIGHTS -o RUNS

Tables share the add-ons in RUNS, and a stopped command goes on where it was.
"""

import argparse
import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from rebair_sdk import (
    AddonConfig,
    RebairError,
    Report,
    Restorer,
    TrainConfig,
    evaluate,
    join_processes,
    train,
    wrap,
)
from rebair_sdk.data.datasets import read_scenes
from rebair_sdk.evaluation.perceptual import Lpips
from rebair_sdk.training import Phase, Progress
from rebair_sdk.utils.distributed import Processes
from rebair_sdk.utils.files import write_bytes

TRAINING_SET = "LMR-train"
TEST_SETS = {"LMR-test": "lmr", "CUFED5": "cufed5", "WR-SR": "wr-sr"}
BACKBONES = {
    "liif": "rdn-liif.pth",
    "swinir": "001_classicalSR_DF2K_s64w8_SwinIR-M_x4.pth",
    "drct": "DRCT_SRx4.pth",
    "swinir-jpeg10": "006_colorCAR_DFWB_s126w7_SwinIR-M_jpeg10.pth",
    "swinir-jpeg30": "006_colorCAR_DFWB_s126w7_SwinIR-M_jpeg30.pth",
    "restormer-noise25": "gaussian_color_denoising_sigma25.pth",
    "restormer-noise50": "gaussian_color_denoising_sigma50.pth",
    "swinir-real": "003_realSR_BSRGAN_DFO_s64w8_SwinIR-M_x4_GAN.pth",
}
LIIF_SCALES = tuple(n / 2 for n in range(4, 17))


@dataclass(frozen=True)
class Model:
    """An add-on, as its differences from the config's."""

    backbone: str = "swinir"
    degradation: str = "bicubic"
    size: str = "large"
    """Or small, with half the widths; or flat, with one scale of twice the first width."""
    stage: int | None = None
    alignment: str | None = None
    match_against: str | None = None
    split: str = "features"

    @property
    def name(self) -> str:
        stage = self.stage and f"stage{self.stage}"
        parts = self.backbone, self.size, stage, self.alignment, self.match_against, self.split
        return "-".join(filter(None, parts))

    def config(self, base: TrainConfig) -> TrainConfig:
        stages = list((base.addon or AddonConfig()).stages)
        if self.stage:
            # A stage on its own is trained for as long as its phase of the whole schedule.
            alone = sum(phase.steps for phase in base.phases if phase.stages == (self.stage,))
            share = alone / sum(phase.steps for phase in base.phases) if alone else 1
            steps = max(round(base.steps * share), min(base.steps, 2))
            base = base.replace(steps=steps, phases=[Phase(stages=(1,), steps=steps)])
            stages = [stages[self.stage - 1]]
        changes = {"alignment": self.alignment, "match_against": self.match_against}
        for index, stage in enumerate(stages):
            widths = {
                "large": stage.channels,
                "small": tuple(width // 2 for width in stage.channels),
                "flat": (2 * stage.channels[0],),
            }
            given = {name: value for name, value in changes.items() if value}
            stages[index] = stage.model_copy(update={"channels": widths[self.size], **given})
        return base.replace(
            addon=AddonConfig(stages=stages),
            degradation=self.degradation,
            scales=LIIF_SCALES if self.backbone == "liif" else (),
        )


class Line(NamedTuple):
    label: str
    model: Model
    data: str = "LMR-test"
    scale: float | None = None
    references: str = "all"
    bare: bool = False


CCN, PDC = Model(stage=1), Model(stage=2)
TABLES = {
    1: [
        Line(f"{backbone}, {data}", Model(backbone), data)
        for backbone in ("liif", "swinir", "drct")
        for data in TEST_SETS
    ],
    2: [
        Line("SR x2.5", Model("liif"), scale=2.5),
        Line("SR x6.5", Model("liif"), scale=6.5),
        Line("JPEG 10", Model("swinir-jpeg10", "jpeg:10")),
        Line("JPEG 30", Model("swinir-jpeg30", "jpeg:30")),
        Line("Noise 25", Model("restormer-noise25", "noise:25")),
        Line("Noise 50", Model("restormer-noise50", "noise:50")),
        Line("RealSR", Model("swinir-real", "real-world")),
    ],
    3: [
        Line("CCN, post, 3 scales", CCN),
        Line("CCN, pre, 3 scales", replace(CCN, alignment="pre")),
        Line("CCN, 1 scale", replace(CCN, size="flat")),
        Line("PDC, pre, 3 scales", PDC),
        Line("PDC, post, 3 scales", replace(PDC, alignment="post")),
        Line("PDC, 1 scale", replace(PDC, size="flat")),
        Line("CCN + PDC, 3 scales", Model()),
    ],
    4: [
        Line("CCN, bicubic, features", CCN),
        Line("CCN, backbone, features", replace(CCN, match_against="result")),
        Line("CCN, bicubic, image", replace(CCN, split="image")),
        Line("PDC, backbone, features", PDC),
        Line("PDC, bicubic, features", replace(PDC, match_against="input")),
        Line("PDC, backbone, image", replace(PDC, split="image")),
    ],
    5: [
        Line("Best 1", Model(), "CUFED5", references="first:1"),
        Line("Best 3", Model(), "CUFED5", references="first:3"),
        Line("Worst 1", Model(), "CUFED5", references="last:1"),
        Line("Worst 3", Model(), "CUFED5", references="last:3"),
        Line("All", Model(), "CUFED5"),
    ],
    6: [
        *(Line(name, Model(name), references="none", bare=True) for name in ("swinir", "drct")),
        *(
            Line(f"{size}, {name}", Model(name, size=size))
            for size in ("small", "large")
            for name in ("swinir", "drct")
        ),
    ],
}


def trained(model: Model, given: argparse.Namespace, processes: Processes) -> Restorer:
    base = TrainConfig.from_toml(given.config).replace(layout="lmr-train")
    config = model.config(base.replace(steps=given.steps) if given.steps else base)
    torch.manual_seed(config.seed)
    restorer = wrap(
        given.weights / BACKBONES[model.backbone],
        addon=config.addon,
        split=model.split,
        matchers=[given.matchers[model.stage - 1]] if model.stage else given.matchers,
        precision=given.precision,
    )

    def log(progress: Progress) -> None:
        due = progress.phase == "training" and progress.done % config.validate_every == 0
        if processes.is_main and due:
            print(model.name, progress, file=sys.stderr, flush=True)

    data, run = given.data / TRAINING_SET, given.output / model.name
    train(restorer, data, run, config, on_progress=log, processes=processes)
    return restorer


def check_inputs(lines: list[Line], given: argparse.Namespace) -> None:
    """Now, and not after days of training."""
    for data in {line.data for line in lines}:
        read_scenes(given.data / data, TEST_SETS[data])
    for line in lines:
        if not (path := given.weights / BACKBONES[line.model.backbone]).is_file():
            raise RebairError(f"The backbone {path} is missing.")
    Lpips(torch.device("cpu"))


def cells(report: Report) -> list[str]:
    mean, memory = report.mean, report.peak_memory_gb
    return [
        *(f"{s.psnr:.2f} / {s.ssim:.3f} / {s.lpips:.3f}" for s in (mean.backbone, mean.wrapped)),
        f"{mean.seconds:.1f}",
        f"{memory:.1f}" if memory else "",
        " / ".join(f"{count / 1e6:.1f}" for count in vars(report.parameters).values()),
    ]


def run_table(given: argparse.Namespace, processes: Processes) -> None:
    lines, reports = TABLES[given.table], {}
    check_inputs(lines, given)
    show = partial(print, flush=True) if processes.is_main else lambda text: None
    show("| | Backbone | With the add-on | Seconds | GB | Train / enhance / total, M |")
    show("| --- " * 6 + "|")
    model, restorer = None, None
    for line in lines:
        if line.bare:
            path = given.weights / BACKBONES[line.model.backbone]
            model, restorer = None, wrap(path, addon=None, precision=given.precision)
        elif line.model != model:
            model, restorer = line.model, trained(line.model, given, processes)
        report = evaluate(
            restorer,
            given.data / line.data,
            line.model.degradation,
            scale=line.scale,
            layout=TEST_SETS[line.data],
            references=line.references,
            lpips=True,
            processes=processes,
        )
        reports[line.label] = report.to_dict()
        show(f"| {line.label} | {' | '.join(cells(report))} |")
    if processes.is_main:
        write_bytes(given.output / f"table{given.table}.json", json.dumps(reports).encode())


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=int, choices=TABLES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--output", "-o", type=Path, required=True)
    parser.add_argument("--config", default="paper")
    parser.add_argument("--steps", type=int, help="shortens each phase in proportion")
    parser.add_argument("--matchers", nargs=2, default=["ccn-paper", "pdcnet"])
    parser.add_argument("--precision", default="auto")
    try:
        with join_processes() as processes:
            run_table(parser.parse_args(arguments), processes)
    except RebairError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
