import copy
import operator
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from helpers import PaddedNet, awaken, save_image, small_addon, stereo_pair
from rebair_sdk import load_adaptation, wrap
from rebair_sdk.references import pixel_store

copies = pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))], ids=["deep", "pickle"]
)
IMAGE, TARGET, REFERENCE = (
    one[..., : one.shape[2] // 2, : one.shape[3] // 2].clone() for one in stereo_pair()
)
RESTORERS = {
    "shipped": lambda: wrap("tiny-edsr-x4"),
    "bf16": lambda: wrap("tiny-edsr-x4", precision="bf16", matchers=("ccn", "flow")),
    "plain": lambda: wrap(torch.nn.Upsample(scale_factor=4)),
    "features": lambda: awaken(wrap(PaddedNet(), addon=small_addon(), split="last")),
    "adapting": lambda: wrap(
        "tiny-edsr-x4",
        adapt=load_adaptation("srtta", damage="noise:9", steps=1, clean_photos=TARGET),
    ),
}


@pytest.fixture(scope="module")
def restorer():
    return wrap("tiny-edsr-x4", device="cpu", quality="fast")


@pytest.fixture(scope="module", params=RESTORERS)
def used(request):
    """A restorer that has run, and so holds whatever it keeps between calls, and its output."""
    restorer = RESTORERS[request.param]()
    output = restorer(IMAGE, [REFERENCE])
    assert not torch.equal(output, restorer(IMAGE))
    return restorer, output


@copies
def test_a_copy_of_a_restorer_gives_the_same_with_weights_of_its_own(used, copied):
    restorer, expected = used
    twin = copied(restorer)
    assert torch.equal(twin(IMAGE, [REFERENCE]), expected)
    assert twin.addon is twin.network.addon
    assert next(twin.parameters()).data_ptr() != next(restorer.parameters()).data_ptr()


@copies
@pytest.mark.parametrize("bytes_in_memory", [0, 2**20])
def test_a_copy_of_prepared_references_gives_the_same(
    restorer, copied, bytes_in_memory, tmp_path, monkeypatch
):
    monkeypatch.setattr(pixel_store, "BYTES_IN_MEMORY", bytes_in_memory)
    deep = (TARGET[0, :, 20:].permute(1, 2, 0).numpy() * 65535).astype(np.uint16)
    path = save_image(REFERENCE, tmp_path / "view.png")
    prepared = restorer.prepare([path, deep, TARGET[..., :60]])
    expected, twins = restorer.restore(IMAGE, prepared), copied(prepared)
    path.unlink()
    del prepared
    result = restorer.restore(IMAGE, twins)
    assert result.matched
    assert torch.equal(result.image, expected.image)
    assert [use.name for use in result.references] == [use.name for use in expected.references]
    assert torch.equal(copied(result).image, result.image)


def test_a_pickled_reference_carries_its_own_pixels_alone(restorer):
    arrays = [np.random.default_rng(n).integers(0, 256, (99, 99, 3), np.uint8) for n in range(4)]
    prepared = restorer.prepare(arrays)
    for photo in (one.photos[0] for one in prepared):
        photo.thumbnail(torch.device("cpu"))
    assert arrays[0].nbytes < len(pickle.dumps(prepared[0])) < 1.1 * arrays[0].nbytes


def test_a_spawned_worker_restores_and_prepares(restorer, tmp_path, monkeypatch):
    monkeypatch.setattr(pixel_store, "BYTES_IN_MEMORY", 0)
    references = [save_image(REFERENCE, tmp_path / "view.png"), TARGET[..., :60]]
    prepared = restorer.prepare(references)
    expected = restorer(IMAGE, prepared)
    jobs = [partial(restorer, IMAGE, prepared), partial(restorer.prepare, references)]
    output, from_worker = DataLoader(
        jobs, None, num_workers=1, collate_fn=operator.call, multiprocessing_context="spawn"
    )
    # A worker has one thread, and so may sum in another order.
    assert (output - expected).abs().mean() < 1e-3 < (output - restorer(IMAGE)).abs().mean()
    assert torch.equal(restorer(IMAGE, from_worker), expected)
