"""What a report was measured with."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from rebair_sdk.inference.restorer import Restorer
from rebair_sdk.registry.versions import code_digest


def describe_setup(restorer: Restorer) -> dict[str, Any]:
    backbone, device = restorer.backbone, restorer.device
    is_cuda = device.type == "cuda"
    return {
        "backbone": backbone.name,
        "backbone_digest": backbone.fingerprint().weights,
        "addon": restorer.addon_name if restorer.addon else "none",
        "matchers": list(restorer.matcher_names),
        "quality": restorer.network.quality if restorer.addon else None,
        "adapt": type(restorer.adaptation).__name__ if restorer.adaptation else None,
        "precision": {"backbone": backbone.precision, "addon": restorer.precision},
        "tile": backbone.tile,
        "device": str(device),
        "hardware": torch.cuda.get_device_name(device) if is_cuda else platform.machine(),
        "threads": torch.get_num_threads(),
        "versions": {name: version(name) for name in ("rebair-sdk", "torch", "pillow")},
        "code_digest": code_digest(),
    }
