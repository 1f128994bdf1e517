"""Train `ccn` as C2-Matching does: a teacher on sharp pairs, then a student on soft ones.

python examples/recipes/ccn_contrastive.py runs/ccn --photos PHOTOS...

The defaults are the authors' settings, and both networks start from ImageNet VGG-16. The run
resumes, and ends with runs/ccn/student.safetensors, for `load_matcher("ccn", weights=...)`.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from rebair_ccn.network import STRIDE, Branch
from rebair_sdk.data.scenes import find_scenes
from rebair_sdk.io import read_picture
from rebair_sdk.ops import inside, pixel_grid, project, sample
from rebair_sdk.ops.colour import to_bytes, to_rgb
from rebair_sdk.ops.padding import pad_to
from rebair_sdk.ops.resizing import resize
from rebair_sdk.ops.sizes import size_of
from rebair_sdk.training.dataset import split_scenes
from rebair_sdk.utils.devices import computing_in, fastest_precision
from rebair_sdk.utils.files import atomic_write, write_bytes

SIDE, BATCH, CORNER_SHIFT, BORDER = 160, 8, 9, 10
NEAR_CELLS, FEWEST_PAIRS, TEMPERATURE, DISTILLATION = 4, 128, 0.15, 15
FULL_RATE_SHARE = 72_545 / 75_000
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CELLS = pixel_grid((SIDE // STRIDE,) * 2, DEVICE).flatten(2)[0]


def imagenet_branch() -> Branch:
    branch, vgg = Branch(), timm.create_model("vgg16.tv_in1k", pretrained=True).features
    for layer, index in zip(branch.children(), (0, 2, 5, 7, 10), strict=True):
        layer.load_state_dict(vgg[index].state_dict())
    return branch.to(memory_format=torch.channels_last)


class Network(nn.Module):
    """Two branches, with the names of the published checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.feature_extraction_image1 = imagenet_branch()
        self.feature_extraction_image2 = imagenet_branch()

    def forward(self, image: Tensor, warped: Tensor, matches: Tensor) -> Tensor:
        """N x K x K for K cells: the likeness of each cell of `image` to each cell's match."""
        with computing_in(fastest_precision(DEVICE), DEVICE):
            a, b = (
                F.normalize(branch(picture).flatten(2).mT, dim=2)
                for branch, picture in zip(self.children(), (image, warped), strict=True)
            )
            index = matches[:, 1] * (SIDE // STRIDE) + matches[:, 0]
            return a @ b.take_along_dim(index[..., None], 1).mT


def draw_pair(photos: list[Path], random: np.random.Generator) -> tuple[Tensor, ...]:
    """A crop, a warped copy, the cell of the copy that each cell lands in, and which count."""
    photo = to_rgb(read_picture(photos[random.integers(len(photos))]).colour)
    photo = pad_to(photo, (max(photo.shape[2], SIDE), max(photo.shape[3], SIDE)))
    top, left = (random.integers(n - SIDE + 1) for n in size_of(photo))
    crop = photo[..., top : top + SIDE, left : left + SIDE]
    crop = crop.flip([axis for axis in (2, 3) if random.random() < 0.5])
    crop = (crop.mT if random.random() < 0.5 else crop).to(DEVICE)
    corners = np.array([[0, 0], [SIDE, 0], [SIDE, SIDE], [0, SIDE]]) + random.integers(-32, 33, 2)
    moved = corners + random.integers(-CORNER_SHIFT, CORNER_SHIFT + 1, (4, 2))
    homography = cv2.getPerspectiveTransform(np.float32(corners), np.float32(moved))
    origins = project(np.linalg.inv(homography), pixel_grid((SIDE, SIDE), DEVICE))
    warped = sample(crop, origins, "bilinear") * inside(origins, (SIDE, SIDE))
    landed = project(homography, STRIDE * CELLS[None, :, None])[:, :, 0]
    counts = ((landed > BORDER) & (landed < SIDE - BORDER)).all(1)
    return crop, warped, (landed / STRIDE).round().clamp(0, SIDE // STRIDE - 1).long(), counts


def softened(image: Tensor) -> Tensor:
    small = to_bytes(resize(image, (SIDE // 4, SIDE // 4))) / 255
    return to_bytes(resize(small, (SIDE, SIDE))) / 255


def near(cells: Tensor, others: Tensor) -> Tensor:
    x, y = (cells.short()[:, :, None] - others.short()[:, None]).abs() <= NEAR_CELLS
    return x & y


def pair_loss(likeness: Tensor, matches: Tensor, counts: Tensor, taught: Tensor | None) -> Tensor:
    """For one pair: a margin against the hardest negative, and the distance from the teacher."""
    columns = likeness[:, counts].float()
    square, matched = columns[counts], matches[:, counts]
    hardest = torch.maximum(
        square.masked_fill(near(matched, matched), -1).amax(1),
        columns.masked_fill(near(CELLS, CELLS[:, counts]), -1).amax(0),
    )
    loss = (1 + 2 * (hardest - square.diagonal())).relu().mean()
    if taught is None:
        return loss
    student, teacher = (
        (scores / TEMPERATURE).log_softmax(1)
        for scores in (square, taught[counts][:, counts].float())
    )
    return loss + DISTILLATION * F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def train(
    photos: list[Path], steps: int, rate: float, path: Path, teacher: Network | None
) -> Network:
    network, done = Network().to(DEVICE), 0
    optimizer = torch.optim.Adam(network.parameters(), rate)
    if path.exists():
        weights, moments, done = torch.load(path, weights_only=True)
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    for step in range(done, steps):
        optimizer.param_groups[0]["lr"] = rate if step < FULL_RATE_SHARE * steps else rate / 10
        random, total = np.random.default_rng([teacher is None, step]), 0.0
        optimizer.zero_grad()
        for _ in range(BATCH):
            sharp, warped, matches, counts = draw_pair(photos, random)
            if counts.sum() < FEWEST_PAIRS:
                continue
            with torch.no_grad():
                taught = teacher(sharp, warped, matches)[0] if teacher else None
            likeness = network(softened(sharp) if teacher else sharp, warped, matches)[0]
            loss = pair_loss(likeness, matches[0], counts[0], taught) / BATCH
            loss.backward()
            total += loss.item()
        optimizer.step()
        if (step + 1) % 50 == 0 or step + 1 == steps:
            print(f"{path.stem}, step {step + 1}: loss {total:.3f}", flush=True)
            with atomic_write(path) as temporary:
                torch.save((network.state_dict(), optimizer.state_dict(), step + 1), temporary)
    return network


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--photos", type=Path, nargs="+", required=True)
    parser.add_argument("--teacher-steps", type=int, default=5_000)
    parser.add_argument("--student-steps", type=int, default=75_000)
    parser.add_argument("--rate", type=float, default=1e-3)
    given = parser.parse_args()
    scenes, _ = split_scenes([s for folder in given.photos for s in find_scenes(folder)], 0.06)
    photos = [photo for scene in scenes for photo in scene.photos]
    teacher = train(photos, given.teacher_steps, given.rate, given.run / "teacher.pt", None)
    student = train(photos, given.student_steps, given.rate, given.run / "student.pt", teacher)
    weights = {name: w.half().cpu().contiguous() for name, w in student.state_dict().items()}
    write_bytes(given.run / "student.safetensors", save(weights))
