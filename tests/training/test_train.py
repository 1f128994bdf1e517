import json
import os
import shutil
import signal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import PaddedNet, awaken, save_image, small_addon, stereo_pair
from rebair_sdk import (
    Degradation,
    Phase,
    RebairError,
    Task,
    TrainConfig,
    evaluate,
    sample,
    train,
    wrap,
)
from rebair_sdk.images import read_picture
from rebair_sdk.scenes import Scene, find_scenes
from rebair_sdk.training import cache as caching
from rebair_sdk.training.cached_feed import CachedFeed
from rebair_sdk.training.examples import Example
from rebair_sdk.training.jobs import Job
from rebair_sdk.training.plan import Planner
from rebair_sdk.training.schedule import Schedule


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("examples")


def fresh(*alignments, **options):
    torch.manual_seed(0)
    return wrap("tiny-edsr-x4", addon=small_addon(*alignments, fold=2), **options)


def quick(**fields):
    return TrainConfig(**{"steps": 6, "batch_size": 4, "crop": 32, **fields})


@pytest.mark.parametrize("split", ["image", "auto"])
def test_a_short_run_gains_on_a_held_out_scene(scenes, cache, tmp_path, device, split):
    last = train(fresh(split=split, device=device), scenes, tmp_path, quick(steps=60), cache=cache)
    assert last.gain > 1
    assert evaluate(wrap("tiny-edsr-x4", addon=tmp_path), scenes).mean.gain > 1
    assert all(name.startswith("stages.") for name in load_file(tmp_path / "addon.safetensors"))


def test_loose_photos_are_enough(scenes, tmp_path):
    for index in range(4):
        shutil.copy(scenes / f"scene{index}/target.png", tmp_path / f"{index}.png")
    assert train(fresh(), tmp_path, tmp_path / "addon", quick(steps=60)).gain > 0.3
    assert not (tmp_path / "addon/.examples").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumes_to_the_same_weights(scenes, cache, tmp_path, stop):
    def interrupt(progress):
        if (progress.phase, progress.done) == ("training", 3):
            os.kill(os.getpid(), stop)

    def run(name, **options):
        train(fresh(device="cpu"), scenes, tmp_path / name, quick(), cache=cache, **options)

    run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("parts", on_progress=interrupt)
    assert "3 of 6" in (tmp_path / "parts/README.md").read_text()
    seen = []
    run("parts", on_progress=seen.append)
    assert [progress.done for progress in seen if progress.phase == "training"] == [4, 5, 6]
    whole, parts = (load_file(tmp_path / name / "addon.safetensors") for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


def test_a_second_run_into_a_folder_in_use_is_refused(scenes, cache, tmp_path):
    def start_another(progress):
        with pytest.raises(RebairError, match="run"):
            train(fresh(), scenes, tmp_path, quick(), cache=cache)
        refused.append(progress)

    refused = []
    train(fresh(), scenes, tmp_path, quick(steps=1), cache=cache, on_progress=start_another)
    assert refused


def test_matching_is_not_repeated_after_a_stop(scenes, tmp_path, monkeypatch):
    made, make = [], caching.make_example
    monkeypatch.setattr(
        caching, "make_example", lambda plan, *rest: (made.append(plan), make(plan, *rest))
    )

    def interrupt(progress):
        if progress.done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(fresh(), scenes, tmp_path, quick(), on_progress=interrupt)
    train(fresh(), scenes, tmp_path, quick())
    assert len(made) == len(set(made)) == 8


def test_another_run_never_replaces_a_trained_addon(scenes, cache, tmp_path):
    train(fresh(), scenes, tmp_path, quick(), cache=cache)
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
    last = train(restorer, scenes, tmp_path, quick(crop=200, loss="l1"), also=also)
    assert np.isfinite(last.gain)
    assert restorer.addon.stages[0].write_image.weight.any()


def batch_maker(restorer, scenes, folder, **fields):
    config = quick(steps=1, validation_share=0, **fields)
    train(restorer, scenes, folder / "run", config, cache=folder)
    job = Job(restorer.backbone, Degradation(), 1, 4)
    examples = [Example(path, job) for path in sorted(folder.glob("*.safetensors"))]
    feed = CachedFeed(examples, [], len(restorer.addon.stages), config.batch_size, config)
    return lambda step: next(feed.batches(step, [slice(None)]))


@pytest.mark.parametrize("share", [0, 0.2, 0.6])
def test_the_share_of_samples_with_an_unrelated_reference(scenes, tmp_path, share):
    batch_at = batch_maker(fresh(), scenes, tmp_path, unrelated_share=share, batch_size=16)
    unrelated = sum(batch_at(step).unrelated.sum() for step in range(40))
    assert unrelated / (40 * 16) == pytest.approx(share, abs=0.05)


def test_mirrored_crops_keep_their_matches_and_their_homographies(scenes, tmp_path):
    batch_at = batch_maker(fresh("post", "pre"), scenes, tmp_path, unrelated_share=0)
    for batch in map(batch_at, range(16)):
        references, points, *_ = batch.matching(batch.restored)(1, batch.restored)
        pictures = sample(references.pixels, points), batch.target[batch.owners]
        assert torch.cosine_similarity(*(p.diff(dim=3).flatten() for p in pictures), dim=0) > 0.4
        assert references.cell_flow(points, 4).abs().median() < 4


@pytest.mark.parametrize("live", [False, True])
def test_the_shipped_addon_trains_further_aligner_included(scenes, tmp_path, live, device):
    restorer = wrap("tiny-edsr-x4", device=device)
    before = weights_of(restorer)
    phases = [Phase(stages=[2], steps=1), Phase(stages=[1, 2], steps=2)]
    config = quick(steps=3, phases=phases, batch_size=2, learning_rate=1e-4, live_matching=live)
    assert train(restorer, scenes, tmp_path, config).gain > 5
    assert not any(torch.equal(w, before[name]) for name, w in restorer.state_dict().items())
    assert wrap("tiny-edsr-x4", addon=tmp_path).matcher_names == ("coarse", None)


def test_validation_photos_are_never_trained_on(scenes):
    found = find_scenes(scenes)
    chained = [Scene(f"{a.name}+", (a.photos[0], b.photos[0])) for a, b in pairwise(found)]
    planner = Planner(found + chained, [Job(None, None, 1, 4)], quick(variants=9))
    held_out = {path for plan in planner.validation() for path in (plan.target, *plan.views)}
    assert held_out
    for plan in planner.each_photo():
        assert held_out.isdisjoint([plan.target, plan.stranger, *plan.views])


def weights_of(restorer):
    return {name: weight.clone() for name, weight in restorer.state_dict().items()}


def test_each_phase_trains_only_its_stages_at_its_own_rate(scenes, cache, tmp_path):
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
    train(restorer, scenes, tmp_path, config, cache=cache, on_progress=watch)
    assert changed == [{"0"}, {"0"}, {"1"}, {"1"}, {"0", "1"}, {"0", "1"}]
    assert rates == [2e-3, 1e-3, 2e-3, 1e-3, 1e-3, 5e-4]
    with pytest.raises(RebairError, match="where its phases start"):
        train(restorer, scenes, tmp_path, config.but(steps=60))
    with pytest.raises(RebairError, match="stage 2, but the add-on has 1"):
        train(fresh("pixels"), scenes, tmp_path / "other", config)


def test_the_papers_schedule():
    config = TrainConfig.from_toml(Path(__file__).parents[2] / "configs/paper.toml")
    schedule = Schedule(config, 2)
    assert (config.steps, config.loss, config.addon.preset) == (750_000, "l1", "large")
    stages = [schedule[step].stages for step in (0, 299_999, 300_000, 599_999, 600_000, 749_999)]
    assert stages == [{0}, {0}, {1}, {1}, {0, 1}, {0, 1}]
    assert Schedule(config.but(steps=10), 2).starts == [0, 4, 8]


def test_fp16_survives_an_overflow_and_resumes_with_its_loss_scale(scenes, tmp_path, device):
    def run(steps):
        restorer = fresh("pixels", precision="fp16", device=device, split="image")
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


def test_tensorboard_gets_curves_and_pictures(scenes, cache, tmp_path):
    seen, config = [], quick(steps=4, validate_every=2, tensorboard=True)
    train(fresh(), scenes, tmp_path, config, cache=cache, on_progress=seen.append)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    losses = [progress.loss for progress in seen if progress.phase == "training"]
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(losses)
    assert [event.step for event in events.Scalars("validation/gain_db")] == [2, 4]
    picture = events.Images("input_backbone_result_target/0")[-1]
    assert (picture.width, picture.height) in [(4 * 128, 96), (4 * 120, 104)]


def test_a_feature_addon_begins_as_the_shipped_one(scenes, cache, tmp_path):
    image, _, reference = stereo_pair()
    shipped, grown = (wrap("tiny-edsr-x4", split=s, precision="fp32") for s in ("auto", "features"))
    torch.testing.assert_close(grown(image, [reference]), shipped(image, [reference]))
    train(grown, scenes, tmp_path, quick(steps=2), cache=cache)
    assert wrap("tiny-edsr-x4", addon=tmp_path).addon.stages[1].write_features.weight.any()
    with pytest.raises(RebairError, match="name its last layer"):
        wrap(PaddedNet(), split="features")


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("split", ["image", "features"])
def test_any_scale_and_a_suite_of_damage(scenes, tmp_path, live, split):
    config = quick(scales=[2.5, 3.14, 6.5], degradation="div2k-c", live_matching=live, batch_size=2)
    restorer = fresh("pixels", split=split)
    assert np.isfinite(train(restorer, scenes, tmp_path, config).gain)
    assert restorer.addon.stages[0].write_image.weight.any()


def test_live_matching_learns(scenes, tmp_path, device):
    config = quick(steps=60, crop=48, live_matching=True)
    assert (
        train(fresh("pixels", matchers=["flow"], device=device), scenes, tmp_path, config).gain > 1
    )


@pytest.mark.parametrize("live", [False, True])
def test_the_damaged_half_of_a_users_pair_is_what_is_restored(scenes, tmp_path, live):
    for index in range(3):
        clean = read_picture(scenes / f"scene{index}/target.png").colour
        save_image(clean, tmp_path / f"clean/{index}.png")
        save_image(clean * 0.5, tmp_path / f"damaged/{index}.png")
    save_image(clean, tmp_path / "references/2/a.png")
    inputs, model = [], torch.nn.Identity()
    restorer = wrap(model, addon=small_addon("pixels", fold=2))
    restorer.backbone.module.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    train(restorer, tmp_path, tmp_path / "addon", quick(steps=2, live_matching=live))
    assert inputs
    assert max(image.max() for image in inputs) < 0.51
    with pytest.raises(RebairError, match="leave out the degradation"):
        train(restorer, tmp_path, tmp_path / "other", quick(degradation="noise:5"))
    with pytest.raises(RebairError, match="at scale 4 do not make"):
        train(fresh(), tmp_path, tmp_path / "other", quick(live_matching=live))
