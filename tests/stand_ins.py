"""Seeded weights with the keys and shapes of the published checkpoints. See fixtures/README.md."""

import hashlib
import math
import re
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

FIXTURES = Path(__file__).parent / "fixtures"
CASES = sorted(path.stem for path in FIXTURES.glob("keys/*.txt"))
BACKBONES = [c for c in CASES if c.startswith(("drct", "edsr", "liif", "restormer", "swinir"))]

_DIV2K_MEAN = torch.tensor([0.4488, 0.4371, 0.4040])
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_NESTS = {
    "drct|swinir_real": ["params_ema"],
    "edsr_basicsr|restormer|swinir": ["params"],
    "liif": ["model", "sd"],
    "pdcnet": ["state_dict"],
}
"""By the start of the case's name: the entries under which the published file has its weights."""

# The first pattern that is found in "case/key" counts. Together they keep the activations at
# about unit size, so that no layer drowns another and rounding errors do not grow.
_GAINS = {
    r"pdcnet.*(final|predict_flow|dc_conv7|upfeat2)": 0.3,
    r"pdcnet.*reg_layer": 0.5,
    r"srtta.*(conv3|downsample|fc)": 0.6,
    r"ccn|pdcnet|srtta|imnet": 1.4,
    r"qkv|bias_table": 1.2,
    r"restormer.*project_out": 0.3,
    r"": 0.75,
}
"""A matrix or kernel has this standard deviation, divided by the root of its inputs."""
_CENTRES = {
    r"label_map_predictor": 0.5 ** torch.arange(10.0),
    r"spatial_weight_predictor": 1.5 - torch.arange(10) / 8,
    r"target_mask_predictor": 2.25 - torch.arange(10) / 2,
    r"local_corr.*filter_reg": 3.0,
    r"filter_reg": 0.5,
    r"/classifier.bias": torch.tensor([0.5, -0.5, 0.5]),
    r"target_fg|scaling|temperature|running_var": 1.0,
}
"""These vary by a tenth about their centre. GOCor's three are functions of distance."""


def shapes(case):
    lines = map(str.split, (FIXTURES / f"keys/{case}.txt").read_text().splitlines())
    return {key: tuple(map(int, shape)) for keys, *shape in lines for key in _expanded(keys)}


def weights(case):
    """The flat state dict."""
    return {key: _tensor(f"{case}/{key}", shape) for key, shape in shapes(case).items()}


def save_checkpoint(case, path):
    """Nested as the published file is."""
    content = weights(case)
    for nest in reversed(next((n for p, n in _NESTS.items() if re.match(p, case)), [])):
        content = {nest: content}
    torch.save(content, path)
    return path


def stored_case(case, folder):
    """A checkpoint, the inputs and expected outputs for it, and each output's tolerance."""
    io = load_file(FIXTURES / f"expected/{case}.safetensors")
    tolerances = {name: _tolerance(name, values) for name, values in io.items()}
    return save_checkpoint(case, folder / f"{case}.pth"), io, {"tolerance": tolerances}


def _tolerance(name, values):
    if name in ("match_index", "offset"):
        return {"max": 0, "mean": 0}
    # GOCor's gradient has a sign function in it, so rounding can move a few pixels further.
    if name == "flow":
        return {"max": 0.1, "mean": 2e-3}
    if name == "confidence":
        return {"max": 5e-3, "mean": 5e-5}
    size = max(float(values.abs().max()), 1)
    return {"max": 1e-5 * size, "mean": 2e-6 * size}


def _expanded(pattern):
    """As a shell expands `{a,b}` and `{0..3}`."""
    if not (braces := re.search(r"\{(.*?)\}", pattern)):
        return [pattern]
    first, is_range, last = braces[1].partition("..")
    options = range(int(first), int(last) + 1) if is_range else first.split(",")
    before, after = pattern[: braces.start()], _expanded(pattern[braces.end() :])
    return [f"{before}{option}{rest}" for option in options for rest in after]


def _noise(name, shape, deviation):
    """Uniform about zero. Of all that NumPy and torch draw, only raw bits never change."""
    count, seed = math.prod(shape), int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
    bits = np.random.PCG64(seed).random_raw(count // 4 + 1).astype("<u8", copy=False)
    values = torch.from_numpy(bits.view("<i2")[:count].astype(np.float32))
    return values.mul_(deviation * math.sqrt(3) / 2**15).view(shape)


def _tensor(name, shape):
    if (fixed := _constant(name, shape)) is not None:
        return fixed.view(shape)
    if "_image2." in name:  # CCN's two branches differ, but have to be alike to match anything.
        return _tensor(name.replace("_image2.", "_image1."), shape) * (1 + _noise(name, shape, 0.2))
    for pattern, centre in _CENTRES.items():
        if re.search(pattern, name):
            return (_noise(name, shape, 0.1).add_(1).flatten() * centre).view(shape)
    if len(shape) == 1:
        return _noise(name, shape, 0.1) + name.endswith("weight")
    gain = next(gain for pattern, gain in _GAINS.items() if re.search(pattern, name))
    return _noise(name, shape, gain / math.sqrt(math.prod(shape[1:])))


def _constant(name, shape):
    """What training does not change, or None."""
    layer, kind = re.split(r"[./]", name)[-2:]
    if layer in ("sub_mean", "add_mean"):
        shift = _DIV2K_MEAN * (255 if name.startswith("edsr") else 1)
        return torch.eye(3) if kind == "weight" else shift * (1 if layer == "add_mean" else -1)
    if kind in _IMAGENET:
        return torch.tensor(_IMAGENET[kind])
    if kind == "num_batches_tracked":
        return torch.tensor(1)
    if kind == "attn_mask":  # It is read only for inputs of the training size, which none has.
        return torch.zeros(()).expand(shape)
    if kind == "relative_position_index":
        side = math.isqrt(shape[0])
        places = torch.arange(2 * side**2 - side).view(side, -1)[:, :side].flatten()
        return places[:, None] - places + places[-1]
    return None
