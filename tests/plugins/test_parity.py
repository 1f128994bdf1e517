"""Stand-in checkpoints prove that keys and arithmetic are the authors', and nothing of quality."""

import json

import pytest

import stand_ins
from helpers import assert_parity
from rebair_sdk import registry, wrap

# For each expected output: the settings and the scale that give it.
SYMMETRIC = {"padding": "symmetric"}
OUTPUTS = {
    "swinir": {"output_reflect": ({}, None), "output": (SYMMETRIC, None)},
    "drct": {"output": ({}, None), "output_symmetric": (SYMMETRIC, None)},
    "liif": {"output_x4": ({}, None), "output_x2_5": ({}, 2.5)},
}
CHANNELS = {"edsr_large": 256, "liif": 256, "restormer": 96, "color": 180, "lightweight": 3, "": 64}
"""Of the features, by the first of these that is in the case's name."""


@pytest.mark.filterwarnings("ignore:.*does not resemble")  # Random weights restore nothing.
@pytest.mark.parametrize("case", stand_ins.BACKBONES)
def test_the_output_and_the_features_are_the_authors(parity, device, case):
    path, io, manifest = parity(case)
    image, unchecked = io["input"].to(device), set(io) - {"input"}

    def check(name, values):
        assert_parity(values, name, io, manifest)
        unchecked.discard(name)

    for name, (settings, scale) in OUTPUTS.get(case.split("_")[0], {"output": ({}, None)}).items():
        restorer = wrap(path, addon=None, precision="fp32", settings=settings, device=device)
        check(name, restorer(image, scale=scale))
        encoding = restorer.backbone.encode(image, tuple(io[name].shape[2:]))
        check(name, restorer.backbone.decode(*encoding))
        assert encoding.features.shape[1] == next(n for s, n in CHANNELS.items() if s in case)
        if name == "output" and "features_sample" in io:
            check("features_sample", encoding.features[:, ::8, ::3, ::3])
        if "encoder_output" in io:
            check("encoder_output", restorer.backbone.module.encoder(2 * image - 1))
    assert not unchecked


@pytest.mark.parametrize("case", stand_ins.CASES)
def test_the_stored_keys_and_shapes_are_the_authors(shared, case):
    tensors = json.loads((shared / f"parity/{case}/manifest.json").read_text())["tensors"]
    assert stand_ins.shapes(case) == {key: tuple(one["shape"]) for key, one in tensors.items()}


def test_named_models_point_at_the_published_files(shared):
    notes = (shared / "parity/README.md").read_text()
    notes += "".join(
        json.dumps(json.loads(p.read_text())["checkpoint"]) for p in shared.glob("parity/*/*.json")
    )
    urls = [offer.load() for offer in registry.offers("rebair_backbones").values()]
    # The notes lack Real-ESRGAN, whose names have a test of their own.
    urls = [url for url in urls if "/Real-ESRGAN/" not in url]
    published = [url.removesuffix("?dl=1") for url in urls if url.startswith("https://")]
    assert len(published) == 14
    # The notes abbreviate Restormer's fixed-noise files as {blind,sigma25,sigma50}.
    assert [
        u
        for u in published
        if u.replace("sigma25", "blind").replace("sigma50", "blind") not in notes
    ] == []
