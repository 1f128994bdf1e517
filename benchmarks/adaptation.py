"""SRTTA's gains on every third target of $REBAIR_DATA/data/eval, and on real camera noise.

python benchmarks/adaptation.py [PART]...
"""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from common import DATA, EVAL_SCENES, set5_psnr
from torch import Tensor

from rebair_sdk import Restorer, load_adaptation, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import Scene, as_target
from rebair_sdk.evaluation.cases import make_case
from rebair_sdk.evaluation.report import Row
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.io import read_photo
from rebair_sdk.ops import resize, size_of
from rebair_sdk.ops.degradations import blur_kernel, convolve
from rebair_sdk.ops.metrics import rgb_psnr

SCENES = EVAL_SCENES[::3]
TINY, DCTLSA = "tiny-edsr-x2", DATA / "weights/DCTLSA_x2.pth"
NOISE, CLEAN = Degradation("noise:20"), Degradation()
USES = [
    ("blind", 1),
    ("blind", 2),
    ("blind", 4),
    ("tiny-denoise", 1),
    (TINY, 2),
    ("tiny-edsr-x4", 4),
]


def adapting(model: object = TINY, **options: object) -> Restorer:
    return wrap(model, adapt=load_adaptation("srtta", **options))


def summary(rows: Sequence[Row]) -> str:
    gains = [row.gain for row in rows]
    return f"{fmean(gains):+.2f} ({min(gains):+.2f})"


def suites(scenes: Sequence[Scene], names: Sequence[str], **options: object) -> None:
    score = Scorer(adapting(**options), references="none")
    for suite in names:
        everything = []
        for damage in Degradation(suite).domains:
            everything += (rows := [score(scene, damage) for scene in scenes])
            bare = fmean(row.backbone.psnr for row in rows)
            print(f"{options} {damage.text}: {bare:.2f} {summary(rows)}", flush=True)
        print(f"{options} {suite}: {summary(everything)}", flush=True)


def best_prefilter(model: object) -> str:
    bare, cases = wrap(model), [make_case(scene, NOISE, 2, 3, 0) for scene in SCENES]

    def mean_psnr(sigma: float) -> float:
        kernel = blur_kernel("gaussian", np.full(2, sigma), 0)
        return fmean(psnr(bare(convolve(case.image, [kernel])), case.target) for case in cases)

    best, sigma = max((mean_psnr(sigma), sigma) for sigma in (0.5, 0.6, 0.7, 0.8))
    return f"{best - mean_psnr(0.01):+.2f} at sigma {sigma}"


def one_image(model: object) -> None:
    restorer, rows = adapting(model), []
    for scene in SCENES:
        rows.append(Scorer(restorer, references="none")(scene, NOISE))
        with tempfile.TemporaryDirectory() as scratch:
            restorer.adaptation.save(state := Path(scratch) / "state.safetensors")
            again = Scorer(adapting(model, state=state, steps=0), references="none")(scene, NOISE)
        assert again.wrapped == rows[-1].wrapped, "the saved state gives another result"
    print(f"{model}, noise 20: {summary(rows)}; pre-filter {best_prefilter(model)}", flush=True)


def with_references() -> None:
    bare = fmean(Scorer(wrap(TINY), references="none")(s, NOISE).wrapped.psnr for s in SCENES)
    for name, restorer in {"references": wrap(TINY), "both": adapting()}.items():
        mean = fmean(Scorer(restorer)(scene, NOISE).wrapped.psnr for scene in SCENES)
        print(f"noise 20, {name}: {mean - bare:+.2f}", flush=True)


def lifelong(preserve: float) -> None:
    """Two images of each corruption. All 26 clean targets come after the fourth corruption."""
    restorer, bare = adapting(mode="lifelong", preserve=preserve), wrap(TINY)
    score, rows = Scorer(restorer, references="none"), []
    for number, damage in enumerate(Degradation("div2k-c").domains):
        rows += [score(scene, damage) for scene in SCENES[number : number + 2]]
        if number == 3:
            images = [make_case(scene, CLEAN, 2, 3, 0).image for scene in EVAL_SCENES]
            same = sum(torch.equal(restorer(image), bare(image)) for image in images)
    with tempfile.TemporaryDirectory() as scratch:
        restorer.adaptation.save(state := Path(scratch) / "state.safetensors")
        forced = adapting(state=state, steps=0, damage="noise")
    print(
        f"lifelong, preserve {preserve}: {summary(rows)}; {same} of {len(images)} clean images "
        f"unchanged; Set5 {set5_psnr(restorer):.2f}, or {set5_psnr(forced):.2f} without the bypass",
        flush=True,
    )


def against_bare(name: str, model: str, scale: int, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
    """In RGB, for inputs and their targets."""
    bare, restorer, rows = wrap(model), adapting(model), []
    for image, target in pairs:
        plain = resize(image, size_of(target))
        results = plain, bare(image, scale=scale), restorer(image, scale=scale)
        rows.append([rgb_psnr(result, target, 0) for result in results])
    plain, before, after = np.array(rows).T
    gains, whole = after - before, after - plain
    print(
        f"{name}, {model} x{scale}: {np.count_nonzero(gains)} of {len(gains)} adapted; "
        f"{gains.mean():+.2f} ({gains.min():+.2f}) over the backbone, "
        f"{whole.mean():+.2f} ({whole.min():+.2f}) over the input",
        flush=True,
    )


def real_noise() -> None:
    paths = sorted(DATA.glob("real_noise/*_real.png"))
    pairs = [(read_photo(p), read_photo(str(p).replace("_real", "_mean"))) for p in paths]
    for model in dict(USES):
        against_bare("real noise", model, 1, pairs)


def left_alone() -> None:
    photos = {
        "clean": [scene.photos[0] for scene in EVAL_SCENES],
        "naturally soft": sorted(DATA.glob("real_noise/*_mean.png")),
    }
    for name, paths in photos.items():
        for model, scale in USES:
            targets = (as_target(read_photo(path), scale, 3) for path in paths)
            pairs = ((CLEAN(target, scale, CLEAN.random_for(name)), target) for target in targets)
            against_bare(name, model, scale, pairs)


def default_backbone() -> None:
    for scale in (1, 2):
        for damage in map(Degradation, ("camera:6", "noise:20", "jpeg:50", "ImpulseNoise")):
            cases = (make_case(scene, damage, scale, 3, 0) for scene in SCENES)
            against_bare(damage.text, "blind", scale, ((c.image, c.target) for c in cases))


PARTS = {
    "real-noise": real_noise,
    "left-alone": left_alone,
    "blind": default_backbone,
    "domain": lambda: suites(SCENES, ["div2k-c"], mode="domain"),
    "image": lambda: suites(SCENES, ["div2k-c", "div2k-mc"], mode="image"),
    "tiny": lambda: one_image(TINY),
    "dctlsa": lambda: one_image(DCTLSA),
    "references": with_references,
    "preserving": lambda: lifelong(0.5),
    "forgetting": lambda: lifelong(0),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
