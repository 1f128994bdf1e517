"""Which device and number type to compute in."""

from typing import Literal

import torch

from rebair_sdk.compat import cpu_has_bf16
from rebair_sdk.errors import RebairError, first_line

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES: dict[Precision, torch.dtype] = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}


def checked_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RebairError(f"Cannot use the device '{name}': {first_line(error)}.") from error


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
