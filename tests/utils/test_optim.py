import pytest
import torch

from rebair_sdk.utils.optim import Muon


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs a torch that has Muon")
@pytest.mark.parametrize("shape", [(32, 4, 3, 3), (48, 16, 1, 1)])
def test_a_kernel_moves_as_torchs_muon_moves_it_as_a_matrix(shape):
    kernel = torch.randn(shape, requires_grad=True)
    start, matrix = kernel.detach().clone(), kernel.detach().flatten(1).clone().requires_grad_()
    settings = {"momentum": 0.9, "weight_decay": 0.1}
    ours = Muon([kernel], **settings)
    ours.param_groups[0]["lr"] = 0.01
    theirs = torch.optim.Muon([matrix], 0.01, adjust_lr_fn="match_rms_adamw", **settings)
    for _ in range(3):
        kernel.grad = torch.randn(shape)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    # Torch's orthogonalises in bf16.
    assert (kernel - matrix.view(shape)).norm() < 0.03 * (kernel - start).norm()
