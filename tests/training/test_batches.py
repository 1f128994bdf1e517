import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from device_work import DeviceWork
from helpers import save_image
from rebair_sdk import TrainConfig, ops, wrap
from rebair_sdk.data.lettering import with_watermark, with_writing
from rebair_sdk.data.scenes import Scene, find_scenes
from rebair_sdk.ops import resize
from rebair_sdk.refiner.addon import RefinerOutput
from rebair_sdk.refiner.aligner import Alignment
from rebair_sdk.testing import photo
from rebair_sdk.training import dataset
from rebair_sdk.training.batches import make_batch
from rebair_sdk.training.losses import alignment_loss, image_loss
from rebair_sdk.training.schedule import ScheduleStep
from rebair_sdk.training.tasks import load_tasks
from rebair_sdk.training.trainer import Trainer
from rebair_sdk.training.validation import choose_scenes, is_better
from rebair_sdk.utils.distributed import ALONE

RESTORER = wrap("tiny-edsr-x4", device="cpu")


def batch_maker(folder, restorer=RESTORER, **fields):
    config = TrainConfig(**{"crop": 48, **fields})
    tasks = load_tasks(restorer, config, [])
    with ThreadPoolExecutor() as readers:
        loaded = dataset.Pool(find_scenes(folder), tasks[0], config, readers).after(0)
    return lambda step, part=range(8): make_batch(loaded, tasks, config, step, part)


def points_of(batch, flow=None):
    grid = ops.pixel_grid(batch.target.shape[2:])
    flow = batch.flow if flow is None else flow
    return ops.project(batch.references.homographies, grid + ops.upsample(flow, 4))


def likeness(batch, points):
    """For each reference: how well its texture agrees with the target's."""
    both = ops.sample(batch.references.pixels, points), batch.references.for_each(batch.target)
    return torch.cosine_similarity(*(ops.blur(x).diff(dim=3).flatten(1) for x in both))


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """Three views of one plane: shifted, turned, and enlarged."""
    folder, whole = tmp_path_factory.mktemp("views"), photo(330, 440)
    save_image(whole[..., :300, :400], folder / "scene/a.png")
    save_image(whole.rot90(1, (2, 3)), folder / "scene/b.png")
    save_image(resize(whole, (480, 640)).clamp(0, 1), folder / "scene/c.png")
    return folder


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loose")
    save_image(photo(200, 260), folder / "a.png")
    save_image(photo(200, 260).flip(2), folder / "b.png")
    return folder


def test_real_views_are_placed_through_every_zoom_and_flip(views):
    batches = map(batch_maker(views, spoil_references=False, max_references=2), range(12))
    for batch in batches:
        assert not batch.is_synthetic.any()
        assert likeness(batch, points_of(batch)).median() > 0.85


def test_the_true_flow_lays_a_synthetic_view_over_its_target(loose):
    batches = list(map(batch_maker(loose, unrelated_share=0), range(8)))
    known = torch.cat([batch.is_synthetic.flatten() > 0 for batch in batches])
    with_flow = torch.cat([likeness(b, points_of(b)) for b in batches])
    without = torch.cat([likeness(b, points_of(b, 0 * b.flow)) for b in batches])
    assert with_flow[known].median() > 0.85 > 0.5 > without[known].median()
    # Some are the original itself, and some only look alike.
    assert with_flow.max() > 0.999
    assert with_flow[~known].median() < 0.2


def test_a_crop_is_the_same_however_its_step_is_divided(scenes):
    make = batch_maker(scenes, degradation="blur:1-2@0.5,bicubic,noise:0-9,jpeg:50-90@0.5")
    whole, parts = make(3), [make(3, range(n, n + 2)) for n in range(0, 8, 2)]
    for of in (lambda b: b.image, lambda b: b.references.pixels, lambda b: b.flow):
        assert (of(whole) - torch.cat([*map(of, parts)])).abs().mean() < 1e-4
    assert not torch.equal(whole.target, make(4).target)


@pytest.mark.parametrize("share", [0, 0.2, 0.6])
def test_the_share_of_samples_with_an_unrelated_reference(scenes, share):
    make = batch_maker(scenes, unrelated_share=share, crop=16)
    unrelated = sum((1 - make(step, range(16)).is_related).sum() for step in range(40))
    assert unrelated / (40 * 16) == pytest.approx(share, abs=0.05)


@given(
    crop=st.integers(16, 150),
    scale=st.sampled_from([1, 2, 2.5, 4, 6.5]),
    margin=st.none() | st.integers(0, 70),
    step=st.integers(0, 99),
)
def test_any_crop_margin_and_scale_give_a_sound_batch(scenes, crop, scale, margin, step):
    fields = {"crop": crop, "scales": [scale], "reference_margin": margin, "degradation": "noise:3"}
    batch = batch_maker(scenes, **fields)(step, range(3))
    assert batch.target.shape[2] == round(batch.image.shape[2] * scale) <= max(crop, 13)
    for pixels in (batch.image, batch.target, batch.references.pixels):
        assert 0 <= pixels.min() <= pixels.max() <= 1
    assert batch.references.homographies.isfinite().all()
    assert batch.flow.isfinite().all()


@pytest.mark.parametrize("split", ["image", "features"])
def test_a_step_never_waits_for_the_device(scenes, device, split):
    restorer = wrap("tiny-edsr-x4", split=split, device=device)
    make = batch_maker(scenes, restorer, degradation="shake:9,bicubic,camera:4,jpeg:70")
    trainer, work = Trainer(restorer.network, TrainConfig(), ALONE, False), DeviceWork()
    before_adam = []
    # Adam reads its step counts, which it keeps on the host.
    trainer.optimizers[1].register_step_pre_hook(lambda *_: before_adam.append(work.waits))
    with work:
        trainer.learn(map(make, [0, 1]), ScheduleStep(frozenset({0, 1}), 1e-4))
    assert before_adam == [0]


def test_a_large_set_passes_through_a_bounded_pool_and_resumes_alike(scenes, monkeypatch):
    reads, read = [], dataset.read_scene
    monkeypatch.setattr(dataset, "read_scene", lambda *a: (reads.append(a[0].name), read(*a))[1])
    found = [Scene(str(n), find_scenes(scenes)[0].photos[:1]) for n in range(20)]
    config = TrainConfig(pool_size=3)
    task = load_tasks(RESTORER, config, [])[0]
    with ThreadPoolExecutor(1) as readers:
        pool, resumed = (dataset.Pool(found, task, config, readers) for _ in range(2))
        names = [[one.scene.name for one in pool.after(crops)] for crops in range(0, 320, 8)]
        assert len(reads) <= 20 + 2 * 3
        assert [one.scene.name for one in resumed.after(200)] == names[25]
    assert {len(held) for held in names} == {3}
    assert len({name for held in names for name in held}) == 20


def test_a_scene_of_many_photos_is_used_whole(tmp_path, loose):
    for number in range(11):
        shutil.copy(loose / "a.png", tmp_path / f"{number}.png")
    scene, config = Scene("many", tuple(sorted(tmp_path.iterdir()))), TrainConfig(longest_side=32)
    with ThreadPoolExecutor() as readers:
        loaded = dataset.Pool([scene], load_tasks(RESTORER, config, [])[0], config, readers).after(
            0
        )
    assert sorted(path for one in loaded for path in one.scene.photos) == list(scene.photos)


def test_validation_is_on_real_views_that_are_never_trained_on(scenes):
    found = find_scenes(scenes)
    chained = [Scene(f"{a.name}+", (a.photos[0], b.photos[0])) for a, b in pairwise(found)]
    training, held_out, words = choose_scenes(found + chained, 0.1)
    assert words == "1 held-out scene and the package's sample scene"
    assert all(scene.photos[1:] for scene in held_out)
    assert not {p for s in training for p in s.photos} & {p for s in held_out for p in s.photos}
    alone = [Scene(scene.name, scene.photos[:1]) for scene in found]
    training, _, words = choose_scenes(alone, 0.5)
    assert (set(training), words) == (set(alone), "the package's sample scene")


def test_a_difference_within_the_scatter_is_not_better():
    assert is_better([1.2, 2.1, 3.2], [1, 2, 3])
    assert not is_better([1.5, 1.7, 3.1], [1, 2, 3])
    assert not is_better([1.001, 2.001], [1, 2])


def test_some_writing_differs_and_the_rest_is_the_same():
    images = torch.full((24, 3, 96, 96), 0.5)
    random = ops.BatchRandom([np.random.default_rng(n) for n in range(24)], images.device)
    first, second = with_writing(images, random)
    written, differs = ((first - other).abs().amax(1) > 0.1 for other in (images, second))
    assert 0.03 < differs.sum() / written.sum() < 0.4
    marked = with_watermark(images, random) - images
    assert marked.median() == 0
    assert -0.31 < marked.min() < -0.1 < 0.1 < marked.max() < 0.31


def test_harm_and_copying_cost_more_than_their_error(loose):
    batch = batch_maker(loose, unrelated_share=0)(0, range(1))
    noise = 0.05 * torch.randn_like(batch.target[:, :1])
    restored, usage = batch.target + noise, torch.zeros(1, 1, 48, 48)
    left = (torch.arange(48) < 24).float()

    def loss(error, changed=0 * noise):
        refined = RefinerOutput([batch.target + error], usage, [])
        return image_loss(refined, restored, batch._replace(changed=changed), "rmse")

    assert loss(noise) == pytest.approx(1, abs=0.02)
    assert loss(noise * left * 2**0.5) > loss(noise) + 0.1
    letter = 0.3 * torch.randn_like(noise) * left
    assert loss(noise + letter / 20, letter) > loss(noise - letter / 20, letter) + 1


def test_the_true_flow_has_the_least_alignment_loss(loose):
    batch = batch_maker(loose, unrelated_share=0)(0)

    def loss(miss, batch):
        flow = batch.flow + miss
        return alignment_loss([Alignment(flow, None, points_of(batch, flow), (flow,))], batch)[0]

    for each in (batch, batch._replace(is_synthetic=0 * batch.is_synthetic)):
        assert loss(0, each) < loss(0.5, each) < loss(2, each)
