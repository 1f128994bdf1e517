"""SRTTA's gains on every third target of $REBAIR_DATA/data/eval, without references unless named.

python benchmarks/adaptation.py [PART]...
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from common import DATA, EVAL_SCENES, set5_psnr

from rebair_sdk import Restorer, load_adaptation, psnr, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import Scene
from rebair_sdk.evaluation.cases import make_case
from rebair_sdk.evaluation.report import Row
from rebair_sdk.evaluation.scoring import Scorer
from rebair_sdk.ops.degradations import blur_kernel, convolve

SCENES = EVAL_SCENES[::3]
TINY, DCTLSA = "tiny-edsr-x2", DATA / "weights/DCTLSA_x2.pth"
NOISE, CLEAN = Degradation("noise:20"), Degradation()


def adapting(model: object = TINY, **options: object) -> Restorer:
    return wrap(model, adapt=load_adaptation("srtta", **options))


def summary(rows: Sequence[Row]) -> str:
    gains = [row.gain for row in rows]
    return f"{fmean(gains):+.2f} ({min(gains):+.2f})"


def suites(scenes: Sequence[Scene], **options: object) -> None:
    score = Scorer(adapting(**options), references="none")
    for suite in ("div2k-c", "div2k-mc"):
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


PARTS = {
    "domain": lambda: suites(SCENES, mode="domain"),
    "image": lambda: suites(SCENES, mode="image"),
    "paper": lambda: suites(SCENES[::4], mode="domain", preset="paper"),
    "tiny": lambda: one_image(TINY),
    "dctlsa": lambda: one_image(DCTLSA),
    "references": with_references,
    "preserving": lambda: lifelong(0.5),
    "forgetting": lambda: lifelong(0),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
