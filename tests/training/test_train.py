import os
import shutil
import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from helpers import PaddedNet, small_addon
from rebair_sdk import Degradation, RebairError, Task, TrainConfig, evaluate, train, wrap
from rebair_sdk.scenes import find_scenes
from rebair_sdk.training import loop
from rebair_sdk.training.batches import Batches
from rebair_sdk.training.examples import Example
from rebair_sdk.training.plan import Job, plan_examples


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


def test_matching_is_not_repeated_after_a_stop(scenes, tmp_path, monkeypatch):
    made, make = [], loop.make_example
    monkeypatch.setattr(
        loop, "make_example", lambda plan, *rest: (made.append(plan), make(plan, *rest))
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


def batches_of(restorer, scenes, folder, **fields):
    config = quick(steps=1, validation_share=0, **fields)
    train(restorer, scenes, folder / "run", config, cache=folder)
    job = Job(restorer.backbone, Degradation(), 1)
    examples = [Example(path, job) for path in sorted(folder.glob("*.safetensors"))]
    return Batches(examples, len(restorer.addon.stages), config)


@pytest.mark.parametrize("share", [0, 0.2, 0.6])
def test_the_share_of_samples_with_an_unrelated_reference(scenes, tmp_path, share):
    batches = batches_of(fresh(), scenes, tmp_path, unrelated_share=share, batch_size=16)
    unrelated = torch.cat([batches[step].unrelated.any(1) for step in range(40)])
    assert unrelated.float().mean() == pytest.approx(share, abs=0.05)


def test_mirrored_crops_keep_their_matches(scenes, tmp_path):
    batches = batches_of(fresh("post", "pre"), scenes, tmp_path, unrelated_share=0)
    for step in range(16):
        batch = batches[step]
        warped = batch.sources[1][0].warped()
        slopes = (image.diff(dim=3).flatten() for image in (warped, batch.target))
        assert torch.cosine_similarity(*slopes, dim=0) > 0.4


def test_validation_scenes_are_never_trained_on(scenes):
    plans = plan_examples(find_scenes(scenes), [Job(None, None, 1)], quick(variants=9))
    used = {
        v: {p for plan in plans if plan.validates == v for p in (plan.target, *plan.views)}
        for v in (True, False)
    }
    assert used[True]
    assert not used[True] & (used[False] | {plan.stranger for plan in plans})
