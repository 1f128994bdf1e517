"""Train the aligner of `flow` on $REBAIR_DATA/data/{train,singles}, through a restoration loss.

python examples/recipes/flow_aligner.py runs/aligner plugins/rebair_flow/weights/aligner.safetensors

No true flow is needed: offsets are good if the detail that they fetch is the target's. The first
folder keeps the matched examples.
"""

import random
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tiny_addon import CONFIG, FOLDERS, other_backbones
from torch import Tensor, nn

from rebair_flow.aligner import Aligner
from rebair_flow.clues import Witness, blur
from rebair_flow.matcher import rough_offsets, unbled
from rebair_sdk import Canvas, Hint, Region, make_optimizers, pixel_grid, sample, set_rate, wrap
from rebair_sdk.images import Picture
from rebair_sdk.matching.geometry import translation
from rebair_sdk.photos import Look, Photo
from rebair_sdk.pixels import enlarge, reduce, resize, size_of, to_grey, to_rgb
from rebair_sdk.placement import Survey
from rebair_sdk.precision import computing_in, fastest_precision
from rebair_sdk.refiner.draft import cell_size
from rebair_sdk.scenes import find_scenes
from rebair_sdk.training.batch import Mirror
from rebair_sdk.training.jobs import make_jobs
from rebair_sdk.training.photos import load_photos
from rebair_sdk.training.plan import Planner
from rebair_sdk.training.schedule import rate_at

STEPS, BATCH, RATE, CROP_CELLS, SINGLES_SHARE = 19_000, 4, 2e-3, 40, 0.3
CPU = torch.device("cpu")


@torch.no_grad()
def make_examples(folder: Path) -> None:
    scenes = [scene for data in FOLDERS for scene in find_scenes(data)]
    small = [task for task in other_backbones() if not isinstance(task.model, Path)]
    restorer = wrap("tiny-edsr-x4", device="cpu")
    jobs, ccn = make_jobs(restorer, CONFIG, small), restorer.matchers[0]
    folder.mkdir(parents=True, exist_ok=True)
    for number, plan in enumerate(Planner(scenes, jobs, CONFIG.but(seed=1)).each_photo()):
        path, job, chance = folder / f"{number}.st", jobs[plan.job], np.random.default_rng(number)
        if path.exists() or (not plan.views and chance.random() > SINGLES_SHARE):
            continue
        mirror, cell = Mirror.draw(chance), cell_size(job.scale)
        image, target, (photo, *_) = load_photos(plan, job, CONFIG, CONFIG.longest_side)
        image, target, photo, size = *map(mirror, (image, target, photo)), size_of(mirror(target))
        restored = to_rgb(resize(job.backbone(image, size), size))
        photos, look = [Photo(Picture(photo, storage=np.float32))], Look(image.shape[1] == 1, CPU)
        placement = Survey(photos, image, restored, look, ccn, restorer.precision).place_whole(0)
        if placement.homography is None:
            continue
        reference, observed = placement.view.image, to_rgb(resize(image, size))
        hint = Hint(cell, placement.homography, None, reduce(restored, cell), False, restored)
        with computing_in(fastest_precision(CPU), CPU):
            pair = ccn.prepare_image(observed, cell), ccn.prepare_reference(reference, cell)
            hint = replace(hint, previous=ccn.match(*pair, hint), observed=observed)
        canvas = Canvas(restored, reference, hint)
        offsets = rough_offsets(canvas, hint)
        pictures = torch.cat([to_grey(p) for p in (restored, observed, target)], 1)
        example = {
            "pictures": pictures.half(),
            "reference": to_grey(reference).half(),
            "homography": torch.tensor(placement.homography),
            "cell": torch.tensor(cell),
            "offsets": torch.tensor(offsets),
            "lines": torch.tensor(Witness(canvas, restored, hint, offsets).lines),
            "confidence": canvas.to_match(offsets).confidence.half(),
        }
        save_file({name: value.contiguous() for name, value in example.items()}, path)


def detail(picture: Tensor, cell: int) -> Tensor:
    """What cells cannot hold, and the part of that which survives a slightly wrong match."""
    fine = picture[0, 0].numpy()
    for _ in range(2):
        fine = fine - blur(fine, 0.6 * cell)
    return torch.from_numpy(np.stack([fine, blur(fine, 0.8)]))[None]


class Crop:
    """A well-matched part of an example, which goes through the aligner's two rounds."""

    def __init__(self, example: dict[str, Tensor]) -> None:
        self.cell = cell = int(example["cell"])
        room = [n // cell for n in size_of(example["pictures"])]
        side = min(CROP_CELLS, *room)

        def draw() -> Region:
            top, left = (random.randint(0, n - side) * cell for n in room)
            return Region(top, left, top + side * cell, left + side * cell)

        part = max((draw() for _ in range(3)), key=lambda r: r.of(example["confidence"]).mean())
        cells = Region(*(n // cell for n in part))
        restored, observed, target = part.of(example["pictures"]).float().split(1, dim=1)
        homography = example["homography"].numpy() @ translation(part.left, part.top)
        hint = Hint(cell, homography, restored=restored, observed=observed)
        self.canvas = canvas = Canvas(restored, example["reference"].float(), hint)
        self.offsets = (
            example["offsets"][cells.top : cells.bottom, cells.left : cells.right]
            .contiguous()
            .numpy()
        )
        self.witness = Witness(
            canvas, restored, hint, self.offsets, cells.of(example["lines"]).numpy()
        )
        self.theirs = detail(torch.from_numpy(canvas.view)[None, None], cell)
        self.ours = detail(restored, cell)
        self.missing = detail(target - restored, cell)[:, :1]
        self.rounds = 0

    def loss(self, aligner: Aligner) -> Tensor:
        """The error that is left after borrowing, in dB."""
        clues, size = self.witness.clues(self.offsets), size_of(self.ours)
        with computing_in(fastest_precision(CPU), CPU):
            verdict = aligner(clues)
        offsets, shares, light = (
            enlarge(p[None], self.cell, size) for p in (*verdict, clues.light[None])
        )
        points = pixel_grid(size) + self.canvas.margin + offsets
        change = light * sample(self.theirs, points) - self.ours
        error = self.missing - (shares * change).sum(1, keepdim=True)
        self.rounds += 1
        if self.rounds == 1:
            self.offsets = unbled(self.canvas, verdict.array, 2, 1.0)
        after, before = (e.square().mean() + 2e-5 for e in (error, self.missing))
        return 10 * (after / before).log10()


def train(folder: Path, output: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    examples = [load_file(path) for path in sorted(folder.glob("*.st"))]
    odds = [float(example["confidence"].float().mean()) ** 0.5 for example in examples]
    aligner = Aligner()
    weights = list(aligner.parameters())
    optimizers, crops, losses = make_optimizers(weights), [], []
    for step in range(STEPS):
        crops = [crop for crop in crops if crop.rounds < 2]
        # More than a batch are under way, so that each batch mixes the rounds.
        crops += map(Crop, random.choices(examples, odds, k=4 * BATCH - len(crops)))
        loss = sum(crop.loss(aligner) for crop in random.sample(crops, BATCH)) / BATCH
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        set_rate(optimizers, rate_at(RATE, step, STEPS))
        if nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
            for optimizer in optimizers:
                optimizer.step()
        losses.append(loss.item())
        if (step + 1) % 250 == 0:
            print(f"step {step + 1}: {np.mean(losses[-250:]):.3f} dB", flush=True)
            save_file({k: w.half().contiguous() for k, w in aligner.state_dict().items()}, output)


if __name__ == "__main__":
    run, shipped = map(Path, sys.argv[1:])
    make_examples(run)
    train(run, shipped)
