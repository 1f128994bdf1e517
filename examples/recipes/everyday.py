"""What the recipes of the default backbone and of the shipped add-on share."""

from pathlib import Path

from safetensors.torch import save_file
from torch import nn

from rebair_sdk.utils.files import atomic_write

FOLDERS = ("train", "singles")
FAINT_GRAIN = "noise:0-0.7@0.5"
GRAIN = "noise:0-4@0.2,camera:1-6@0.2,noise:4-14@0.05,camera:5-14@0.05"
JPEG = "jpeg:70-98@0.55,jpeg:35-70@0.17"


def everyday(scale: float) -> str:
    """What a camera, a resizer and a messenger do."""
    return f"blur:0.2-{0.45 * scale:g}@0.45,resize,sharpen:0.2-1.2@0.2,{GRAIN},{JPEG}"


def save_half(module: nn.Module, path: Path) -> None:
    with atomic_write(path) as scratch:
        save_file({n: w.half().cpu().contiguous() for n, w in module.state_dict().items()}, scratch)
