import json
import os
import re
import shutil
import signal

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import PaddedNet, Shift, awaken, save_image, small_addon, stereo_pair
from rebair_sdk import (
    AddonConfig,
    RebairError,
    Task,
    TrainConfig,
    evaluate,
    load_matcher,
    train,
    wrap,
)
from rebair_sdk.io import read_picture
from rebair_sdk.training import Phase
from rebair_sdk.training.schedule import Schedule


def fresh(*alignments, **options):
    torch.manual_seed(0)
    addon = small_addon(*alignments, fold=2)
    matchers = ["flow", None][: len(addon.stages)]
    return wrap("tiny-edsr-x4", addon=addon, **{"matchers": matchers, **options})


def quick(**fields):
    return TrainConfig(**{"steps": 6, "batch_size": 4, "crop": 32, "longest_side": 128, **fields})


@pytest.mark.parametrize("split", ["image", "auto"])
def test_a_short_run_gains_on_a_held_out_scene(scenes, tmp_path, device, split):
    last = train(fresh(split=split, device=device), scenes, tmp_path, quick(steps=60))
    assert last.gain > 1
    assert evaluate(wrap("tiny-edsr-x4", addon=tmp_path), scenes).mean.gain > 1
    assert all(name.startswith("stages.") for name in load_file(tmp_path / "addon.safetensors"))


def test_loose_photos_are_enough(scenes, tmp_path):
    for index in range(4):
        shutil.copy(scenes / f"scene{index}/target.png", tmp_path / f"{index}.png")
    assert train(fresh(), tmp_path, tmp_path / "addon", quick(steps=60)).gain > 0.3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumes_to_the_same_weights(scenes, tmp_path, stop):
    def interrupt(progress):
        if (progress.phase, progress.done) == ("training", 3):
            os.kill(os.getpid(), stop)

    def run(name, **options):
        train(fresh(device="cpu"), scenes, tmp_path / name, quick(), **options)

    run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("parts", on_progress=interrupt)
    assert "3 of 6" in (tmp_path / "parts/README.md").read_text()
    seen = []
    run("parts", on_progress=seen.append)
    assert [progress.done for progress in seen if progress.phase == "training"] == [4, 5, 6]
    whole, parts = (load_file(tmp_path / name / "addon.safetensors") for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


def test_a_second_run_into_a_folder_in_use_is_refused(scenes, tmp_path):
    def start_another(progress):
        with pytest.raises(RebairError, match="run"):
            train(fresh(), scenes, tmp_path, quick())
        refused.append(progress)

    refused = []
    train(fresh(), scenes, tmp_path, quick(steps=1), on_progress=start_another)
    assert refused


def test_another_run_never_replaces_a_trained_addon(scenes, tmp_path):
    train(fresh(), scenes, tmp_path, quick())
    weights = (tmp_path / "addon.safetensors").read_bytes()
    others = {
        "different learning_rate": (fresh(), scenes, quick(learning_rate=0.1)),
        "different add-on": (fresh(split="image"), scenes, quick()),
        "different set of photos": (fresh(), scenes / "scene0", quick()),
    }
    for message, (restorer, data, config) in others.items():
        with pytest.raises(RebairError, match=message):
            train(restorer, data, tmp_path, config)
    (tmp_path / "training.safetensors").write_bytes(b"damaged")
    with pytest.raises(RebairError, match="damaged"):
        train(fresh(), scenes, tmp_path, quick())
    (tmp_path / "training.safetensors").unlink()
    with pytest.raises(RebairError, match="no run to resume"):
        train(fresh(), scenes, tmp_path, quick())
    assert (tmp_path / "addon.safetensors").read_bytes() == weights


@pytest.mark.parametrize("alignments", [("post", "pre"), ("pixels",)])
@pytest.mark.parametrize("channels", [1, 3])
def test_other_addons_and_backbones_train(scenes, tmp_path, alignments, channels):
    restorer = wrap(PaddedNet(channels=channels), addon=small_addon(*alignments))
    also = [
        Task(torch.nn.Identity(), "noise:20"),
        Task(torch.nn.Upsample(scale_factor=3), "jpeg:40"),
    ]
    last = train(restorer, scenes, tmp_path, quick(crop=108, batch_size=1, loss="l1"), also=also)
    assert np.isfinite(last.gain)
    assert restorer.addon.stages[0].write_image.weight.any()


def test_the_shipped_addon_trains_further_aligner_included(scenes, tmp_path, device):
    restorer = wrap("tiny-edsr-x4", device=device)
    before = weights_of(restorer)
    phases = [Phase(stages=[2], steps=1), Phase(stages=[1, 2], steps=2)]
    config = quick(steps=3, phases=phases, batch_size=2, fall_back=False)
    assert train(restorer, scenes, tmp_path, config).gain > 4
    same = [name for name, w in restorer.state_dict().items() if torch.equal(w, before[name])]
    # The units of two shipped blocks are always off, so their biases get no gradient.
    assert set(same) <= {f"addon.stages.1.fuse.deeper.before.{n}.first.bias" for n in (0, 1)}
    assert wrap("tiny-edsr-x4", addon=tmp_path).matcher_names == ("coarse", None)


def weights_of(restorer):
    return {name: weight.clone() for name, weight in restorer.state_dict().items()}


def test_each_phase_trains_only_its_stages_at_its_own_rate(scenes, tmp_path):
    restorer, changed, rates = awaken(fresh()), [], []
    before = weights_of(restorer)

    def watch(progress):
        if progress.phase == "training":
            now = weights_of(restorer)
            changed.append(
                {name.split(".")[2] for name in now if not torch.equal(now[name], before[name])}
            )
            rates.append(progress.learning_rate)
            before.update(now)

    phases = [
        Phase(stages=[1], steps=2),
        Phase(stages=[2], steps=2),
        Phase(stages=[1, 2], steps=2, learning_rate=1e-3),
    ]
    config = TrainConfig(phases=phases, batch_size=2, crop=32, optimizer="adam")
    train(restorer, scenes, tmp_path, config, on_progress=watch)
    assert changed == [{"0"}, {"0"}, {"1"}, {"1"}, {"0", "1"}, {"0", "1"}]
    assert rates == [2e-3, 1e-3, 2e-3, 1e-3, 1e-3, 5e-4]
    with pytest.raises(RebairError, match="where its phases start"):
        train(restorer, scenes, tmp_path, config.replace(steps=60))
    with pytest.raises(RebairError, match="stage 2, but the add-on has 1"):
        train(fresh("pixels"), scenes, tmp_path / "other", config)


def test_the_papers_schedule():
    config = TrainConfig.from_toml("paper")
    schedule = Schedule(config, 2)
    assert (config.steps, config.loss, config.addon.preset) == (750_000, "l1", "large")
    stages = [schedule[step].stages for step in (0, 299_999, 300_000, 599_999, 600_000, 749_999)]
    assert stages == [{0}, {0}, {1}, {1}, {0, 1}, {0, 1}]
    assert Schedule(config.replace(steps=10), 2).starts == [0, 4, 8]


def test_fp16_survives_an_overflow_and_resumes_with_its_loss_scale(scenes, tmp_path, device):
    def run(steps):
        restorer = fresh(
            "pixels", precision="fp16", device=device, split="image", matchers=[Shift()]
        )
        restorer.addon.stages[0].write_image.register_forward_hook(lambda *io: io[2] * boost)
        train(restorer, scenes / "scene0", tmp_path, quick(steps=steps, batch_size=1))
        assert all(weight.isfinite().all() for weight in restorer.parameters())
        with safe_open(tmp_path / "training.safetensors", "pt") as file:
            return restorer, json.loads(file.metadata()["run"])["loss_scaler"]["scale"]

    boost = 60_000
    assert run(2)[1] == 2**14
    boost = 1
    restorer, scale = run(4)
    assert scale == 2**14
    assert restorer.addon.stages[0].write_image.weight.any()


def test_tensorboard_gets_curves_and_pictures(scenes, tmp_path):
    seen, config = [], quick(steps=4, validate_every=2, tensorboard=True)
    train(fresh(), scenes, tmp_path, config, on_progress=seen.append)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx([seen[-1].loss])
    assert events.Scalars("validation/shipped_gain_db")[0].value == pytest.approx(
        seen[-1].shipped_gain
    )
    assert [event.step for event in events.Scalars("validation/gain_db")] == [2, 4]
    picture = events.Images("input_backbone_result_target/0")[-1]
    assert (picture.width, picture.height) in [(4 * 128, 96), (4 * 120, 104)]


def test_a_feature_addon_begins_as_the_shipped_one(scenes, tmp_path):
    image, _, reference = stereo_pair()
    shipped, grown = (wrap("tiny-edsr-x4", split=s, precision="fp32") for s in ("auto", "features"))
    torch.testing.assert_close(grown(image, [reference]), shipped(image, [reference]))
    train(grown, scenes, tmp_path, quick(steps=2, fall_back=False))
    assert wrap("tiny-edsr-x4", addon=tmp_path).addon.stages[1].write_features.weight.any()
    with pytest.raises(RebairError, match="name its last layer"):
        wrap(PaddedNet(), split="features")


@pytest.mark.parametrize("split", ["image", "features"])
def test_any_scale_and_a_suite_of_damage(scenes, tmp_path, split):
    config = quick(scales=[2.5, 3.14, 6.5], degradation="div2k-c", batch_size=2)
    restorer = fresh("pixels", split=split)
    assert np.isfinite(train(restorer, scenes, tmp_path, config).gain)
    assert restorer.addon.stages[0].write_image.weight.any()


def test_the_damaged_half_of_a_users_pair_is_what_is_restored(scenes, tmp_path):
    for index in range(3):
        clean = read_picture(scenes / f"scene{index}/target.png").colour
        save_image(clean, tmp_path / f"clean/{index}.png")
        save_image(clean * 0.5, tmp_path / f"damaged/{index}.png")
    save_image(clean, tmp_path / "references/2/a.png")
    inputs, model = [], torch.nn.Identity()
    restorer = wrap(model, addon=small_addon("pixels", fold=2))
    restorer.backbone.module.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    train(restorer, tmp_path, tmp_path / "addon", quick(steps=2))
    assert inputs
    assert max(image.max() for image in inputs) < 0.51
    with pytest.raises(RebairError, match="leave out the degradation"):
        train(restorer, tmp_path, tmp_path / "other", quick(degradation="noise:5"))
    with pytest.raises(RebairError, match="have one scale"):
        train(restorer, tmp_path, tmp_path / "other", quick(scales=[1, 2]))
    with pytest.raises(RebairError, match="at scale 4 do not make"):
        train(fresh(), tmp_path, tmp_path / "other", quick())


def test_the_command_fine_tunes_the_shipped_addon_and_a_preset_starts_from_nothing(
    rebair, scenes, tmp_path
):
    def run(name, *options):
        status, output, _ = rebair(
            "train", "--data", scenes, "-o", tmp_path / name, "--steps", 1, *options
        )
        described = json.loads((tmp_path / name / "config.json").read_text())
        own, shipped = map(float, re.findall(r"(\S+) dB", output))
        assert (
            status,
            output.split(". ", 1)[1] in (tmp_path / name / "README.md").read_text(),
        ) == (0, True)
        return described["addon"]["preset"], described["split"], own > shipped - 1

    assert run("tuned") == ("standard", "image", True)
    assert run("edsr", "--backbone", "tiny-edsr-x4") == ("standard", "features", True)
    assert run("new", "--config", "from-nothing", "--split", "image") == (
        "standard",
        "image",
        False,
    )
    assert run("tiny", "--preset", "tiny", "--backbone", "tiny-edsr-x4") == (
        "tiny",
        "features",
        False,
    )
    assert (
        "after 2 steps"
        in rebair("train", "--data", scenes, "-o", tmp_path / "tiny", "--steps", 2)[1]
    )
    assert (
        "from-nothing, paper" in rebair("train", "--data", scenes, "-o", "x", "--config", "papr")[2]
    )


def test_a_fine_tuning_that_is_no_better_saves_the_shipped_weights_and_can_go_on(scenes, tmp_path):
    def run(steps):
        restorer = wrap("tiny-edsr-x4", split="features", precision="fp32")
        return restorer, train(restorer, scenes, tmp_path, quick(steps=steps, learning_rate=0.02))

    (image, _, reference), (restorer, last) = stereo_pair(), run(2)
    assert (last.gain < last.shipped_gain - 0.1, last.fell_back) == (True, True)
    assert "no better, so the shipped weights" in (tmp_path / "README.md").read_text()
    due = wrap("tiny-edsr-x4", precision="fp32")(image, [reference])
    for saved in (restorer, run(2)[0], wrap("tiny-edsr-x4", addon=tmp_path, precision="fp32")):
        torch.testing.assert_close(saved(image, [reference]), due)
    assert load_file(tmp_path / "training.safetensors")[
        "addon/stages.1.write_features.weight"
    ].any()
    assert run(3)[1].fell_back


def test_fine_tuning_beats_the_shipped_addon_on_a_damage_that_it_never_saw(scenes, tmp_path):
    config = quick(steps=40, degradation="impulse:0.05", learning_rate=1e-3)
    last = train(wrap("tiny-edsr-x4"), scenes, tmp_path, config)
    assert (last.is_better, last.fell_back) == (True, False)
    tuned, shipped = (
        evaluate(wrap("tiny-edsr-x4", addon=addon), scenes, degradation="impulse:0.05").mean.gain
        for addon in (tmp_path, "auto")
    )
    assert tuned > shipped + 0.3


def test_open_settings_follow_the_run_that_is_resumed(scenes, tmp_path):
    train(fresh(), scenes, tmp_path, quick(steps=1, batch_size=3, learning_rate=0.01))
    last = train(fresh(), scenes, tmp_path, TrainConfig(steps=2, longest_side=128))
    assert last.learning_rate == pytest.approx(0.005)


def test_the_matcher_learns_only_if_asked_and_then_resumes(scenes, tmp_path):
    def run(name, steps, asked):
        torch.manual_seed(0)
        matcher = load_matcher("coarse", weights=None)
        before = weights_of(matcher)
        restorer = wrap("tiny-edsr-x4", addon=AddonConfig(preset="standard"), matchers=matcher)
        train(restorer, scenes / "scene0", tmp_path / name, quick(steps=steps), train_matcher=asked)
        return [not torch.equal(w.cpu(), before[n]) for n, w in matcher.state_dict().items()]

    assert not any(run("frozen", 1, False))
    assert all(run("trained", 3, True))
    assert all(run("trained", 3, True))
    with pytest.raises(RebairError, match="different choice of train_matcher"):
        run("trained", 4, False)


def test_a_run_that_diverges_is_stopped_with_its_weights_intact(scenes, tmp_path):
    restorer = fresh()
    restorer.addon.stages[0].write_image.register_forward_hook(lambda *io: io[2] * torch.nan)
    with pytest.raises(RebairError, match="diverged"):
        train(restorer, scenes, tmp_path, quick(steps=2))
    assert all(weight.isfinite().all() for weight in restorer.parameters())


def test_stages_that_warp_features_get_a_lower_rate_and_no_penalties(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("rebair_sdk.training.losses._UNRELATED_USE", 1000)
    config = quick(steps=1, unrelated_share=1, batch_size=2)
    pre, pixels = (
        train(fresh(kind), scenes, tmp_path / kind, config) for kind in ("pre", "pixels")
    )
    assert (pre.learning_rate, pixels.learning_rate) == (6e-4, 2e-3)
    assert pre.loss < 2 < pixels.loss
