from argparse import Namespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from helpers import PaddedNet
from rebair_edsr.network import EDSR
from rebair_sdk import RebairError, wrap
from rebair_sdk.plugin import read_weights
from rebair_sdk.testing import photo


def prefixed(prefix):
    return lambda weights: {prefix + name: weight for name, weight in weights.items()}


def zeroed(weights):
    return {name: 0 * weight for name, weight in weights.items()}


ONE = torch.ones(1)
LAYOUTS = {
    "bare.pth": dict,
    "params.pt": lambda w: {"params": w},
    "ema.pth": lambda w: {"params": zeroed(w), "params_ema": w},
    "run.ckpt": lambda w: {"epoch": 3, "state_dict": w, "optimizer": {"param_groups": []}},
    "records.pth": lambda w: {"model": w, "args": Namespace(lr=1), "best": np.float64(31.5)},
    "model.PTH": lambda w: {"model": w, "step": 7},
    "parallel.pth": prefixed("module."),
    "compiled.pth": lambda w: {"state_dict": prefixed("_orig_mod.module.")(w)},
    "half.pth": lambda w: {k: v.half() for k, v in w.items()},
    "plain.safetensors": prefixed("module."),
    "lightning.ckpt": lambda w: {"state_dict": prefixed("model.")(w) | {"loss.vgg.bias": ONE}},
    "gan.pth": lambda w: prefixed("generator.")(w) | {"discriminator.bias": ONE, "step": ONE},
    "averaged.pth": lambda w: {**prefixed("module.")(w), "n_averaged": ONE},
    "profiled.pth": lambda w: {**w, "total_ops": ONE, "conv_last.total_params": ONE},
    "any_prefix.safetensors": prefixed("my_net.module.inner."),
    "any_nest.pth": lambda w: {"epoch": 1, "mine": w, "optim": {"state": {"a": ONE}}, "best": ONE},
    "nests.pth": lambda w: {"netD": {"a.bias": ONE}, "netG": {"state_dict": w}, "ema": None},
    "ema_prefix.pth": lambda w: prefixed("ema_model.")(w) | prefixed("online_model.")(zeroed(w)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_checkpoints_load_as_people_save_them(name, tmp_path):
    model = EDSR(2, 8, 1).half().float()
    model.mean = EDSR(2, 8, 1).mean
    save = save_file if name.endswith(".safetensors") else torch.save
    save(LAYOUTS[name](dict(model.state_dict())), tmp_path / name)
    assert torch.equal(
        wrap(tmp_path / name, device="cpu", precision="fp32")(photo(8, 8)), model(photo(8, 8))
    )


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_pickle_protocol_loads_and_none_runs_code(protocol, is_zip, tmp_path):
    weights, path = EDSR(2, 8, 40).state_dict(), tmp_path / "model.pth"
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": is_zip}
    records = {"args": Namespace(name="é" * 300), "best": np.float64(31.5), "tag": b"\xff"}
    torch.save({"params": weights, **records}, path, **options)
    torch.testing.assert_close(read_weights(path), weights, rtol=0, atol=0)
    torch.save({"params": weights, "more": Booby(tmp_path / "ran")}, path, **options)
    with pytest.raises(RebairError, match="holds code"):
        read_weights(path)
    assert not (tmp_path / "ran").exists()


def test_the_callers_safe_globals_stay_as_they_were(tmp_path):
    torch.save(EDSR(2, 8, 1).state_dict(), tmp_path / "model.pth")
    with torch.serialization.safe_globals([Namespace]):
        before = set(torch.serialization.get_safe_globals())
        read_weights(tmp_path / "model.pth")
        assert set(torch.serialization.get_safe_globals()) == before


class Booby:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def truncated(save):
    def write(path):
        save(dict(EDSR(2, 8, 1).state_dict()), path)
        path.write_bytes(path.read_bytes()[:-200])

    return write


BAD_FILES = {
    "missing.pth": (lambda path: None, "no such file"),
    "folder.pth": (lambda path: path.mkdir(), "directory"),
    "empty.pth": (lambda path: path.touch(), "empty"),
    "page.pth": (lambda path: path.write_text("<html>Sign in</html>"), "not a checkpoint"),
    "cut.pth": (truncated(torch.save), "cut short.*again"),
    "cut.safetensors": (truncated(save_file), "cut short.*again"),
    "lfs.pth": (
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
        "git lfs pull",
    ),
    "adam.pth": (
        lambda path: torch.save(torch.optim.Adam(PaddedNet().parameters()).state_dict(), path),
        "optimiser",
    ),
    "400.state": (
        lambda path: torch.save(
            {"epoch": 1, "optimizers": [{"state": {}}], "schedulers": []}, path
        ),
        "optimiser",
    ),
    "tensor.pth": (lambda path: torch.save(torch.ones(3), path), "no model weights"),
    "unknown.pth": (lambda path: torch.save(PaddedNet().state_dict(), path), "architecture.*wrap"),
    "two.pth": (lambda path: torch.save({n: {"a.bias": ONE} for n in "AB"}, path), r"\(A, B\)"),
    "part.pth": (
        lambda path: torch.save(
            prefixed("first.")(EDSR(2, 8, 1).state_dict()) | {"b.c": ONE}, path
        ),
        "architecture.*wrap",
    ),
    "code.pth": (lambda path: torch.save({"params": Booby(path.with_name("ran"))}, path), "code"),
    "whole.pth": (lambda path: torch.save(PaddedNet(), path), "code.*state_dict"),
    "script.pt": (lambda path: torch.jit.script(torch.nn.Conv2d(3, 3, 1)).save(path), "code"),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_checkpoint_gets_one_sentence(name, tmp_path):
    write, cause = BAD_FILES[name]
    write(tmp_path / name)
    with pytest.raises(RebairError, match=cause) as refusal:
        wrap(tmp_path / name)
    message = str(refusal.value)
    assert name in message
    assert "\n" not in message
    assert ". " not in message
    assert not (tmp_path / "ran").exists()
