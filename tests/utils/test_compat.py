import torch

from helpers import stereo_pair
from rebair_sdk import wrap
from rebair_sdk.utils.devices import fastest_precision


def test_a_torch_that_does_not_tell_of_bf16_computes_in_fp32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert fastest_precision(torch.device("cpu")) == "fp32"


def test_a_torch_without_batched_copies_gives_the_same_result(monkeypatch):
    (image, _, reference), options = stereo_pair(), {"precision": "bf16", "quality": "fast"}
    usual = wrap("tiny-edsr-x4", device="cpu", **options)
    expected = usual(image, [reference])
    monkeypatch.delattr(torch, "_foreach_copy_")
    assert torch.equal(wrap("tiny-edsr-x4", device="cpu", **options)(image, [reference]), expected)
