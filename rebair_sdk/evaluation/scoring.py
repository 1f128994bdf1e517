"""`evaluate`: damage, restore and score each scene."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from rebair_sdk.data.datasets import check_one_damage, read_scenes
from rebair_sdk.data.degradations import Degradation
from rebair_sdk.data.scenes import Scene
from rebair_sdk.evaluation import costs
from rebair_sdk.evaluation.cases import Case, make_case, reference_choice
from rebair_sdk.evaluation.perceptual import Lpips
from rebair_sdk.evaluation.report import Report, Row, Scores
from rebair_sdk.evaluation.setup import describe_setup
from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.ops.metrics import psnr, rgb_psnr, ssim
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.ops.tiling import Region
from rebair_sdk.utils.distributed import ALONE, Processes
from rebair_sdk.utils.files import PathLike
from rebair_sdk.utils.validation import checked_scale


def evaluate(
    restorer: Restorer,
    data: PathLike,
    degradation: str = "bicubic",
    on_scene: Callable[[int, int], None] = lambda done, total: None,
    *,
    scale: float | None = None,
    layout: str = "auto",
    references: str = "all",
    lpips: bool = False,
    seed: int = 0,
    processes: Processes = ALONE,
) -> Report:
    """Damage each scene's target, restore it with the scene's other photos, and score it.

    Args:
        on_scene: Told how much of its share this process has done.
        scale: The reduction, and so the enlargement. By default the backbone's.
        references: "all", "none", "first:N", "last:N", or "best": the one that scores highest.
        processes: From `join_processes`. They divide the scenes, and each gets the whole report.
    """
    scorer, damage = Scorer(restorer, scale, references, lpips, seed), Degradation(degradation)
    scenes = read_scenes(data, layout, scorer.scale)
    check_one_damage(scenes, degradation)
    if not scenes[0].damaged:
        damage.check_damages(scorer.scale, restorer.backbone.name)
    if restorer.adaptation:
        restorer.adaptation.check_can_divide(processes.count)
    work = [(scene, domain) for domain in damage.domains for scene in scenes]
    done, total = count(1), len(processes.share(work))

    def score(item: tuple[Scene, Degradation]) -> Row:
        row = scorer(*item)
        on_scene(next(done), total)
        return row

    costs.reset_peak_memory(restorer.device)
    rows = processes.map(score, work)
    peaks = filter(None, processes.gather(costs.peak_memory_gb(restorer.device)))
    options = {"data": str(data), "layout": layout, "degradation": degradation, "seed": seed}
    options |= {"scale": scorer.scale, "references": references, "processes": processes.count}
    peak, setup = max(peaks, default=None), describe_setup(restorer) | options
    return Report(tuple(rows), costs.count_parameters(restorer), peak, setup)


class Scorer:
    """Scores one scene after another. The arguments are those of `evaluate`."""

    def __init__(
        self,
        restorer: Restorer,
        scale: float | None = None,
        references: str = "all",
        lpips: bool = False,
        seed: int = 0,
    ) -> None:
        self.scale = checked_scale(restorer.backbone.scale if scale is None else scale)
        self._restorer, self._choice, self._seed = restorer, reference_choice(references), seed
        self._lpips = Lpips(restorer.device) if lpips else None
        self._domain: str | None = None

    @torch.no_grad()
    def __call__(self, scene: Scene, damage: Degradation) -> Row:
        restorer, domain = self._restorer, scene.domain or damage.corruption
        if restorer.adaptation and domain != self._domain:
            restorer.adaptation.start_domain()
        self._domain = domain
        case = make_case(scene, damage, self.scale, restorer.backbone.spec.channels, self._seed)
        rows = (
            replace(
                self._restore(case, [case.references[index] for index in chosen]),
                reference_names=tuple(scene.photos[1 + index].name for index in chosen),
            )
            for chosen in self._choice(range(len(case.references)))
        )
        return replace(max(rows, key=lambda row: row.wrapped.psnr), name=scene.name, domain=domain)

    def _restore(self, case: Case, references: Sequence[Tensor]) -> Row:
        restorer, start = self._restorer, time.perf_counter()
        result = restorer.restore(case.image, references, self.scale)
        seconds, bare = time.perf_counter() - start, result.backbone_image
        if restorer.adaptation:
            bare = restorer.backbone.at_size(case.image.to(restorer.device), size_of(bare)).cpu()
        scores = (self._score(output, case) for output in (bare, result.image))
        return Row("", len(references), next(scores), next(scores), seconds)

    def _score(self, output: Tensor, case: Case) -> Scores:
        pair = Region(0, 0, *size_of(case.target)).of(output), case.target, case.border
        perceptual = self._lpips(*pair) if self._lpips else None
        return Scores(psnr(*pair), ssim(*pair), rgb_psnr(*pair), perceptual)
