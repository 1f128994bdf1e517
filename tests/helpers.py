import json
import runpy
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

from rebair_sdk import AddonConfig, Match, Matcher
from rebair_sdk.io import Picture, read_picture, write_picture
from rebair_sdk.ops.colour import to_bytes
from rebair_sdk.ops.resizing import resize
from rebair_sdk.refiner import StageConfig
from rebair_sdk.samples import LEFT, RIGHT
from skips import NO_CUDA

PIP_ALONE = ("--no-deps", "--no-build-isolation", "--no-index")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason=NO_CUDA)


def run(*command, folder=None):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def save_image(image, path):
    write_picture(Picture(image), path)
    return path


def stereo_pair(scale=4):
    """A small input, the sharp photo that it was made from, and a real second view."""
    target = read_picture(LEFT).colour[..., 140:300, 280:488]
    image = to_bytes(resize(target, (160 // scale, 208 // scale))) / 255
    return image.contiguous(), target, read_picture(RIGHT).colour[..., 120:330, 200:470]


def small_addon(*alignments, **fields):
    roles = [("robust", "input"), ("precise", "result")]
    fields = {"channels": (16, 16), "heads": 2, "dense_layers": 1, **fields}
    stages = [
        StageConfig(role=role, match_against=against, alignment=alignment, **fields)
        for alignment, (role, against) in zip(
            alignments or ("pixels", "pixels"), roles, strict=False
        )
    ]
    return AddonConfig(stages=stages)


def awaken(module):
    """Move the layers that start at zero, so that the add-on does something."""
    with torch.no_grad():
        for weight in module.parameters():
            if not weight.any():
                weight.normal_(0, 0.02)
    return module


class PaddedNet(nn.Module):
    """Pads its input, adds a global skip in place, squashes, and crops."""

    def __init__(self, margin=0, channels=3):
        super().__init__()
        self.margin = margin
        self.body = nn.Sequential(
            nn.Conv2d(channels, 32, 3, padding=1), nn.ReLU(), nn.PixelShuffle(2)
        )
        self.last = nn.Conv2d(8, channels, 3, padding=1)

    def forward(self, image):
        (height, width), m = image.shape[2:], self.margin
        padded = F.pad(image, (m, m + -width % 8, m, m + -height % 8), "replicate")
        output = F.interpolate(padded, scale_factor=2, mode="bilinear")
        output += self.last(self.body(padded)).tanh() * 0.1
        return output[..., 2 * m : 2 * (m + height), 2 * m : 2 * (m + width)]


def parity_case(shared, name, folder):
    """As `stand_ins.stored_case`, from the full data: all outputs are the authors' own code's."""
    tools, case = runpy.run_path(shared / "parity/fill.py"), shared / "parity" / name
    manifest = json.loads((case / "manifest.json").read_text())
    torch.save(tools["as_checkpoint"](manifest, tools["fill"](manifest)), folder / f"{name}.pth")
    return folder / f"{name}.pth", load_file(case / "io.safetensors"), manifest


def assert_parity(values, name, io, manifest):
    assert values.shape == io[name].shape, name
    error, tolerance = (values.cpu() - io[name]).abs().double(), manifest["tolerance"][name]
    assert error.max() <= tolerance["max"], (name, error.max())
    assert error.mean() <= tolerance["mean"], (name, error.mean())


class Shift(Matcher):
    """One fixed match, so that a result depends on the add-on alone."""

    role = "precise"

    def match(self, image, reference, hint):
        return Match(torch.full_like(image[:, :2], 1.25), torch.full_like(image[:, :1], 0.5))
