"""Which device and number type to compute in."""

import warnings
from typing import Literal

import torch
from torch.nn import functional as F

from rebair_sdk.errors import RebairError, RebairWarning, first_line
from rebair_sdk.utils.compat import cpu_has_bf16

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES: dict[Precision, torch.dtype] = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}


def default_device() -> torch.device:
    """The first GPU that works, or else the CPU. Each that is passed over gets a warning."""
    for name in _gpus():
        try:
            return checked_device(name)
        except RebairError as error:
            warnings.warn(f"{error} It is passed over.", RebairWarning, stacklevel=2)
    return torch.device("cpu")


def _gpus() -> list[str]:
    """CUDA's cards, the current one first, or else Apple's."""
    if not torch.cuda.is_available():
        return ["mps"] if torch.backends.mps.is_available() else []
    try:
        current = torch.cuda.current_device()
    except RuntimeError:  # CUDA does not start, and the trial will say why.
        return ["cuda"]
    others = (card for card in range(torch.cuda.device_count()) if card != current)
    return [f"cuda:{card}" for card in (current, *others)]


def checked_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.empty(0, device=name).device
        if device.type not in ("cpu", "meta"):
            _try_kernels(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RebairError(f"Cannot use the device '{name}': {first_line(error)}.") from error
    return device


def _try_kernels(device: torch.device) -> None:
    """Torch lists cards that it has no kernels for, and older releases lack bicubic ones on MPS."""
    image = torch.ones(1, 2, 4, 4, dtype=torch.float32, device=device)
    with computing_in("fp32", device):
        blurred = F.conv2d(image, image[..., :2, :2])
        small = F.interpolate(blurred, (2, 2), mode="bicubic", antialias=True)
        sampled = F.grid_sample(small, image[..., :2], "bicubic", align_corners=False)
    sampled.cpu()  # A kernel's error may show only once its result is waited for.


def fastest_precision(device: torch.device) -> Precision:
    """bf16 where the hardware has instructions for it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    native = device.type == "cpu" and cpu_has_bf16()
    return "bf16" if native else "fp32"


def fast_precisions(device: torch.device) -> list[Precision]:
    """All that beat fp32 there. fp16 is more exact than bf16, but may overflow."""
    has_fp16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7
    found: list[Precision] = ["fp16"] if has_fp16 else []
    return [*found, "bf16"] if fastest_precision(device) == "bf16" else found


def computing_in(precision: Precision, device: torch.device) -> torch.autocast:
    """Run convolutions in `precision`, whatever autocast the caller has switched on."""
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, DTYPES[precision])
