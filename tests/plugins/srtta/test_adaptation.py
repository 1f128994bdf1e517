import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from spandrel.architectures.SPAN import SPAN
from torch import nn

from helpers import PaddedNet, save_image, stereo_pair
from rebair_sdk import (
    BackboneSpec,
    RebairError,
    RebairWarning,
    evaluate,
    load_adaptation,
    psnr,
    registry,
    wrap,
)
from rebair_sdk.data import Degradation
from rebair_sdk.ops import resize, size_of
from rebair_sdk.plugin import read_photos
from rebair_sdk.testing import check_adaptation, photo
from rebair_srtta.preservation import free_weights
from small_backbones import MODELS

TARGET = photo(160, 200)
CLEAN = photo(380, 500)[..., -128:, -128:]
"""Far quicker to prepare than the six shipped photos."""
QUICK = {
    "default": {"steps": 6, "batch_size": 4, "crop": 16, "learning_rate": 0.02},
    "paper": {"steps": 3, "batch_size": 4, "crop": 16, "learning_rate": 2e-4},
}
presets = pytest.mark.parametrize("preset", QUICK)


class AnyScale(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 3, padding=1)

    def forward(self, image, size):
        return resize(image + super().forward(image) / 10, size)


def damaged(text="noise:20", seed=0, scale=2):
    return Degradation(text)(TARGET, scale, np.random.default_rng(seed))


def quick(preset="default", model="tiny-edsr-x2", wrapping=None, **options):
    options = {"clean_photos": CLEAN, **QUICK[preset], **options}
    srtta = load_adaptation("srtta", preset=preset, **options)
    return wrap(model, adapt=srtta, **wrapping or {})


@pytest.fixture(scope="module")
def bare():
    return wrap("tiny-edsr-x2")


@pytest.mark.parametrize("name", registry.offers("rebair_adaptations"))
def test_every_adaptation_meets_the_contract(name):
    check_adaptation(load_adaptation(name, steps=2, batch_size=2, clean_photos=CLEAN))


@pytest.mark.parametrize(
    ("text", "least"),
    [("noise:20", 1.5), ("ImpulseNoise", 4), ("blur:2,bicubic", 0.7), ("jpeg:30", 0.2)],
)
def test_the_default_gains(bare, device, text, least):
    image = damaged(text)
    restorer = wrap("tiny-edsr-x2", adapt=load_adaptation("srtta", steps=30), device=device)
    assert psnr(restorer(image), TARGET) > psnr(bare(image), TARGET) + least


def test_a_soft_photo_loses_its_camera_noise_and_is_not_sharpened():
    soft = damaged("blur:2.5", scale=1)
    image = Degradation("camera:6,jpeg:95")(soft, 1, np.random.default_rng(1))
    restorer = wrap("tiny-denoise", adapt=load_adaptation("srtta", steps=40))
    result = restorer.restore(image)
    assert ("camera" in result.adaptation, "blur" in result.adaptation) == (True, False)
    assert psnr(result.image, soft) > psnr(wrap("tiny-denoise")(image), soft) + 0.5


@pytest.mark.parametrize(("blur", "scale"), [(2, 1), (0.9, 2), (1.2, 4)])
def test_a_photo_that_is_only_soft_is_left_alone(blur, scale):
    image = damaged(f"blur:{blur},bicubic", scale=scale)
    restorer = quick(model="blind")
    result = restorer.restore(image, scale=scale)
    assert "nothing was adapted" in result.adaptation
    assert torch.equal(result.image, restorer.backbone.at_size(image, size_of(TARGET)))


def test_slight_blur_is_removed_from_a_domain_and_not_from_one_photo():
    image = damaged("blur:1.3,bicubic", scale=2)
    assert "nothing was adapted" in quick().restore(image).adaptation
    restorer = wrap("tiny-edsr-x2", adapt=load_adaptation("srtta", mode="domain", steps=30))
    assert psnr(restorer(image), TARGET) > psnr(wrap("tiny-edsr-x2")(image), TARGET) + 0.5


def test_a_soft_photo_is_sharpened_on_request():
    image = damaged("blur:1", scale=1)
    assert "only soft" in quick().restore(image, scale=1).adaptation
    restorer = wrap("tiny-edsr-x2", adapt=load_adaptation("srtta", damage="blur", steps=30))
    assert psnr(restorer(image, scale=1), TARGET) > psnr(image, TARGET) + 0.3


@presets
@pytest.mark.parametrize("scale", [0.5, 1, 1.5])
def test_a_backbone_of_any_scale_learns_at_the_scale_that_is_asked(preset, scale):
    model, sizes = AnyScale(), set()

    def call(module, image, size):
        if torch.is_grad_enabled() and size_of(image) == (16, 16):
            sizes.add(size)
        return module(image, size)

    spec = BackboneSpec(model, "AnyScale", scale=4, any_scale=True, call=call)
    quick(preset, spec, damage="noise:20", preserve=0)(damaged(), scale=scale)
    assert sizes == {(24, 24) if scale == 1.5 else (16, 16)}


def test_a_backbone_that_knows_the_damage_is_kept():
    image = damaged(scale=1)
    result = quick(model="tiny-denoise").restore(image)
    assert "did not help" in result.adaptation
    assert torch.equal(result.image, wrap("tiny-denoise")(image))


@pytest.mark.parametrize("split", ["auto", "image"])
def test_the_papers_losses_gain_and_move_only_the_free_half_of_the_body(bare, tmp_path, split):
    restorer, image = quick("paper", wrapping={"split": split}, steps=10, crop=32), damaged()
    assert psnr(restorer(image), TARGET) > psnr(bare(image), TARGET) + 0.3
    restorer.adaptation.save(tmp_path / "state")
    saved = load_file(tmp_path / "state")
    for name, weight in bare.backbone.module.named_parameters():
        assert (f"weights/{name}" in saved) == name.startswith(("body.", "conv_after_body."))
        if name.startswith("body.") and weight.ndim > 1:
            assert 0 < (saved[f"weights/{name}"] != weight.cpu()).float().mean() <= 0.5


def test_the_preserved_weights_depend_on_every_clean_photo(bare):
    a, b, c = photo(24, 24), photo(24, 200)[..., -24:], photo(200, 24)[..., -24:, :]
    masks = [
        free_weights(bare.backbone, ["body.0.conv1.weight"], inputs, 0.25)
        for inputs in ([a, c], [b, c])
    ]
    first, second = (mask["body.0.conv1.weight"] for mask in masks)
    assert first.mean() == second.mean() == 0.75
    assert not torch.equal(first, second)


def test_users_replace_the_clean_photos(scenes):
    own = quick(clean_photos=scenes / "scene0")(damaged())
    assert not torch.equal(own, quick(clean_photos=None)(damaged()))
    with pytest.raises(RebairError, match="1 to 64 clean photos"):
        quick(clean_photos=[TARGET] * 10**6)
    assert quick(clean_photos=[photo(3, 5, 1)])(damaged()).isfinite().all()


@presets
@pytest.mark.parametrize("name", [*MODELS, "unknown", "scripted", "span"])
def test_every_backbone_is_adapted_and_stays_as_it_was(preset, name):
    others = {
        "unknown": PaddedNet,
        "scripted": lambda: torch.jit.script(nn.Sequential(nn.Conv2d(3, 3, 3, padding=1))),
        "span": lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=2, norm=False),
    }
    model, image = {**MODELS, **others}[name](), damaged()[..., :20, :24]
    before = copy.deepcopy(model.state_dict())
    # The default is undone unless it helps, which takes longer where noise has a skip to pass by.
    budget = {"steps": 40 if name == "unknown" else 6, "learning_rate": 0.05}
    options = budget if preset == "default" else {"steps": 2}
    restorer = quick(preset, model, damage="noise:50", clean_photos=photo(64, 64), **options)
    result = restorer.restore(image)
    assert result.adaptation == "Adapted to noise:50."
    assert not torch.equal(result.image, wrap(model)(image))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_weights_that_span_rebuilds_at_each_call_stay_adapted():
    model = SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=2, norm=False)
    restorer = quick(model=model, damage="noise:30", steps=20)
    adapted = restorer.adaptation.adapt(restorer.backbone, damaged(), [])
    adapted(damaged())
    for layer in ("conv_1", "block_3.c2_r"):
        a, b = (
            one.module.get_submodule(f"{layer}.eval_conv") for one in (adapted, restorer.backbone)
        )
        assert not torch.equal(a.weight, b.weight)


def test_an_adaptation_that_hardly_helps_is_undone(bare):
    result = quick(steps=1, learning_rate=1e-5).restore(damaged())
    assert "did not help" in result.adaptation
    assert torch.equal(result.image, bare(damaged()))


class Stubborn(nn.Module):
    def __init__(self, habit):
        super().__init__()
        self.habit, self.layer = habit, nn.Conv2d(3, 3, 1)

    def forward(self, image):
        with torch.no_grad():
            if self.habit == "rewrites":
                self.layer.weight.fill_(0.3)
            if self.habit == "no_grad":
                return self.layer(image)
        return (
            self.layer(image).sigmoid().add_(1) if self.habit == "in place" else self.layer(image)
        )


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Upsample(scale_factor=2), "follows none of its weights"),
        (Stubborn("no_grad"), "follows none of its weights"),
        (Stubborn("rewrites"), "rewrites layer.weight"),
        (Stubborn("in place"), "has no gradient"),
    ],
)
def test_a_model_that_cannot_learn_is_refused(model, cause):
    with pytest.raises(RebairError, match=cause):
        quick(model=model)(damaged())


@presets
def test_image_mode_follows_the_seed_alone(preset):
    restorer, state = quick(preset), torch.get_rng_state()
    first = restorer(damaged())
    assert torch.equal(torch.get_rng_state(), state)
    restorer(damaged("jpeg:20"))
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(restorer(damaged()), first)
        assert torch.equal(quick(preset)(damaged()), first)
    with ThreadPoolExecutor(2) as pool:
        assert all(torch.equal(output, first) for output in pool.map(restorer, [damaged()] * 2))
    assert not torch.equal(quick(preset, seed=1)(damaged()), first)


@presets
@pytest.mark.parametrize("mode", ["domain", "lifelong"])
def test_the_other_modes_carry_over_but_leave_clean_images_alone(bare, preset, mode):
    restorer, image, clean = quick(preset, mode=mode), damaged(), damaged("bicubic")
    first = restorer(image)
    assert torch.equal(restorer(clean), bare(clean))
    assert psnr(restorer(image), TARGET) > psnr(first, TARGET)
    restorer.adaptation.start_domain()
    assert torch.equal(restorer(image), first) == (mode == "domain")
    restorer.adaptation.reset()
    assert torch.equal(restorer(image), first)
    with pytest.raises(RebairError, match="single process"):
        restorer.adaptation.check_can_divide(2)


@presets
def test_a_saved_state_gives_the_same_output_and_goes_on_the_same(preset, tmp_path):
    restorer, path = quick(preset, mode="lifelong"), tmp_path / "state.safetensors"
    output = restorer(damaged())
    restorer.adaptation.save(path)
    assert torch.equal(quick(preset, state=path, steps=0)(damaged()), output)
    later = quick(preset, mode="lifelong")
    later.adaptation.load(path)
    assert torch.equal(later(damaged(seed=1)), restorer(damaged(seed=1)))
    other = "paper" if preset == "default" else "default"
    assert quick(other, state=path)(damaged()).isfinite().all()
    with pytest.raises(RebairError, match="made for tiny-edsr-x2"):
        quick(preset, "tiny-edsr-x4", state=path)(damaged())
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(RebairError, match=r"state\.safetensors: it is damaged"):
        quick(state=path)


@presets
@pytest.mark.parametrize("rate", [5, 1e12])
def test_a_diverging_run_falls_back_and_says_so(bare, preset, rate):
    restorer = quick(preset, mode="lifelong", learning_rate=rate)
    with pytest.warns(RebairWarning, match="diverged"):
        result = restorer.restore(damaged())
    assert "diverged" in result.adaptation
    assert torch.equal(result.image, bare(damaged()))
    assert not restorer.adaptation._latest.weights


def test_adaptation_and_references_together_beat_either():
    small, target, reference = stereo_pair(2)
    image = Degradation("noise:20")(small, 1, np.random.default_rng(0))
    adapting = wrap("tiny-edsr-x2", adapt=load_adaptation("srtta", steps=30))
    alone = adapting(image), wrap("tiny-edsr-x2")(image, [reference])
    assert (
        psnr(adapting(image, [reference]), target) > max(psnr(one, target) for one in alone) + 0.2
    )
    few, pair = quick(), [reference, TARGET]
    assert torch.equal(few(image, pair), few(image, pair[::-1]))


def test_eval_starts_each_domain_afresh(scenes):
    restorer = quick(mode="domain", wrapping={"addon": None}, steps=3)
    suite = evaluate(restorer, scenes / "scene0", "div2k-mc")
    assert suite.domains[1].gain == evaluate(restorer, scenes / "scene0", "BlurNoise").mean.gain > 0


def test_the_command_line_adapts_saves_and_loads(rebair, tmp_path):
    noisy, state = save_image(damaged(), tmp_path / "noisy.png"), tmp_path / "state.safetensors"
    command = "restore", noisy, "--backbone", "tiny-edsr-x2", "--adapt", "srtta", "--adapt-set"
    status, output, _ = rebair(
        *command, "steps=10", "--save-state", state, "-o", tmp_path / "a.png"
    )
    assert (status, "Adapted to noise" in output) == (0, True)
    assert (
        rebair(*command, "steps=0", "--adapt-set", f"state={state}", "-o", tmp_path / "b.png")[0]
        == 0
    )
    assert torch.equal(*read_photos([tmp_path / "a.png", tmp_path / "b.png"]))
    for arguments, message in [
        (("mode=forever",), "mode: input should be"),
        (("stepz=1",), "no such setting"),
        (("steps=1", "--save-state", state), "exists already"),
        (("steps=1", "--save-state", noisy, "--overwrite"), "must end in .safetensors"),
    ]:
        assert message in rebair(*command, *arguments, "-o", tmp_path / "c.png")[2]
