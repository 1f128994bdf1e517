import sys

import pytest
import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from helpers import stereo_pair
from rebair_sdk import wrap


@pytest.fixture
def _group_of_one(monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")  # Gloo listens even when it is alone.
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.usefixtures("_group_of_one")
def test_ddp_around_a_restorer_gives_its_gradients_at_each_step():
    """A parameter that got no gradient would make DDP refuse the second."""
    image, _, reference = stereo_pair()
    plain, inner = (wrap("tiny-edsr-x4", precision="fp32", device="cpu").train() for _ in range(2))
    for model in (plain, DistributedDataParallel(inner)):
        for _ in range(2):
            model(image[..., :16, :24], [reference[..., :120, :180]]).square().mean().backward()
    ours, theirs = ([weight.grad for weight in one.parameters()] for one in (inner, plain))
    assert any(gradient.any() for gradient in ours)
    torch.testing.assert_close(ours, theirs)
