"""Cut the `ccn` matcher's weights out of timm's ImageNet VGG-16. Needs the `recipes` extra.

python examples/recipes/ccn_imagenet.py ccn-imagenet.safetensors
"""

import sys

import timm
from safetensors.torch import save_file

LAYERS = {"conv1_1": 0, "conv1_2": 2, "conv2_1": 5, "conv2_2": 7, "conv3_1": 10}

if __name__ == "__main__":
    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True).state_dict()
    weights = {
        f"{name}.{kind}": vgg[f"features.{index}.{kind}"].half()
        for name, index in LAYERS.items()
        for kind in ("weight", "bias")
    }
    save_file(weights, sys.argv[1])
