"""Make the shipped add-on and the coarse matcher from the prototype's weights, which hold both.

python examples/recipes/convert_prototype.py $REBAIR_DATA/prototype/network.safetensors .

The second argument is the root of a checkout, whose weight files are replaced.
"""

import re
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

from rebair_sdk import AddonConfig, wrap
from rebair_sdk.inference import addon_files

RENAMED = {
    "read_own": "read_image",
    "own_cells": "aligner.context",
    "own_pixels": "context",
    "aligner.spread": "aligner.upsampling",
    "judge": "encode_reference",
    "merit": "attention",
    "write": "write_image",
}


def stage_name(name: str) -> str:
    layers = "|".join(map(re.escape, RENAMED))
    return re.sub(rf"(?<=^stages\.\d\.)({layers})(?=\.)", lambda found: RENAMED[found[1]], name)


if __name__ == "__main__":
    weights, root = load_file(sys.argv[1]), Path(sys.argv[2])
    distance, score = weights.pop("matcher.prior")
    matcher = {
        n.removeprefix("matcher."): w for n, w in weights.items() if n.startswith("matcher.")
    }
    matcher |= {"distance_weight": distance.clone(), "score_weight": score / 2}
    save_file(matcher, root / "plugins/rebair_flow/weights/coarse.safetensors")

    folder = root / "rebair_sdk/weights/standard"
    stages = {stage_name(n): w for n, w in weights.items() if n.startswith("stages.")}
    save_file(stages, folder / addon_files.WEIGHTS)
    new = wrap("tiny-edsr-x4", addon=AddonConfig(preset="standard"), split="image")
    manifest = addon_files.describe(new.addon, new.backbone, new.network.stage_matchers)
    (folder / addon_files.CONFIG).write_text(manifest.model_dump_json(indent=2) + "\n")
