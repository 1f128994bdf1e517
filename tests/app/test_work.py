import socket
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import save_image
from rebair_sdk import RebairError, wrap
from rebair_sdk.app.server import listen
from rebair_sdk.app.work import MOST_REFERENCES, Work


@pytest.fixture
def work(tmp_path):
    return Work(wrap(torch.nn.Upsample(scale_factor=2), addon=None, tile=256), tmp_path)


@pytest.fixture
def wide(tmp_path):
    return str(save_image(torch.rand(1, 3, 20, 1600), tmp_path / "upload/wide.jpg"))


def test_previews_are_reduced_but_crops_and_the_file_are_not(work, wide):
    steps = []
    restored = work.restore(wide, [], 2, 1, None, lambda *step: steps.append(step))
    assert any(0 < done < 1 and "3200x40: backbone" in text for done, text in steps)
    assert restored.preview("input").size == restored.preview("result").size == (1600, 20)
    file, corner = restored.file, restored.place_of(1599, 19)
    assert file.name == "wide-restored.png"
    with Image.open(file) as whole:
        assert np.array_equal(restored.crop("result", corner), np.asarray(whole)[:, -320:])
    assert restored.crop("input", corner).size == (320, 40)
    del restored
    assert not file.exists()


def test_a_stop_ends_one_restoration_and_not_the_next(work, wide):
    with pytest.raises(RebairError, match="Stopped"):
        work.restore(wide, [], 2, 1, None, lambda *_: work.stop())
    assert work.restore(wide, [], 2, 1, None, lambda *_: None).file.exists()


def test_no_photo_and_too_many_references_are_refused(work, wide):
    with pytest.raises(RebairError, match="Choose a photo"):
        work.restore(None, [], 2, 1, None, print)
    with pytest.raises(RebairError, match=f"the limit is {MOST_REFERENCES}"):
        work.restore(wide, [wide] * (MOST_REFERENCES + 1), 2, 1, None, print)


def test_the_example_is_a_small_photo_and_a_second_view(work):
    assert [work.preview(file)[1] for file in work.example()] == [(185, 125), (741, 500)]


def test_a_busy_port_is_passed_over_unless_it_was_asked_for(rebair, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        monkeypatch.setattr("rebair_sdk.app.server._PORTS", [port, 0])
        with listen(None) as listener:
            assert listener.getsockname()[1] != port
        status, _, errors = rebair("app", "--port", port)
    assert status == 1
    assert errors.startswith(f"Error: Cannot listen on port {port} (")


def test_the_missing_extra_is_named(rebair, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    status, _, errors = rebair("app")
    assert status == 1
    assert 'pip install "rebair-sdk[app]"' in errors
