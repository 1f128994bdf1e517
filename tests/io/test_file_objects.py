import io
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from helpers import Shift, awaken, save_image, small_addon
from rebair_sdk import RebairError, wrap
from rebair_sdk.io import SUFFIXES, Picture, file_objects, read_picture, write_picture
from rebair_sdk.testing import photo


class Stream(io.RawIOBase):
    """As a socket: it cannot seek, and moves a little at a time."""

    def __init__(self, content=b""):
        self.inner = io.BytesIO(content)

    def read(self, size):
        return self.inner.read(min(size, 99))

    def write(self, content):
        return self.inner.write(content[:99])


class Upload:
    """As Starlette's."""

    def __init__(self, content, filename):
        self.file, self.filename = io.BytesIO(content), filename

    async def read(self, size):
        return self.file.read(size)


@pytest.fixture
def path(tmp_path):
    return save_image(photo(16, 20), tmp_path / "a.png")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_format_is_read_and_written_as_its_path_is(suffix, tmp_path):
    picture, path = Picture(photo(16, 20), storage=np.uint16), tmp_path / f"a{suffix}"
    write_picture(picture, path)
    write_picture(picture, file := io.BytesIO(), format=suffix[1:].upper())
    end, due = file.tell(), read_picture(path)
    found = read_picture(file)
    assert torch.equal(found.colour, due.colour)
    assert (found.storage, found.linear, file.tell()) == (due.storage, due.linear, end)
    assert suffix == ".exr" or file.getvalue() == path.read_bytes()  # EXR has the time in it.


def test_streams_and_uploads_work(path, tmp_path):
    content, due = path.read_bytes(), read_picture(path)
    with tempfile.SpooledTemporaryFile() as spooled:
        spooled.write(content)
        for file in (Stream(content), Upload(content, "../../b.png"), spooled):
            assert torch.equal(read_picture(file).colour, due.colour)
    write_picture(due, stream := Stream(), format="png")
    assert stream.inner.getvalue() == content
    with (tmp_path / "b.webp").open("wb") as file:
        write_picture(due, file)
        with Image.open(file.name) as image:
            assert image.format == "WEBP"


def test_a_result_is_that_of_the_paths_and_never_replaces_an_open_file(path, tmp_path):
    model = torch.nn.Upsample(scale_factor=2)
    restorer = awaken(wrap(model, addon=small_addon("pixels"), matchers=[Shift()]))
    reference = save_image(photo(40, 44), tmp_path / "b.png")
    due = restorer.restore(path, reference)
    assert not torch.equal(due.image, due.backbone_image)
    with path.open("rb") as image, reference.open("rb") as opened:
        for references in ([io.BytesIO(reference.read_bytes())], opened):
            result = restorer.restore(image, references)
            assert torch.equal(result.image, due.image)
    assert result.references[0].name == str(reference)
    result.save(saved := io.BytesIO(), format="png")
    assert (read_picture(saved).to_array() == due.to_array()).all()
    for source in (path, reference):
        with pytest.raises(RebairError, match="is an input or a reference"):
            result.save(source)
    with path.open("r+b") as file, pytest.raises(RebairError, match="is an input"):
        write_picture(read_picture(file), file)


def test_a_file_that_cannot_be_read_is_explained(path, monkeypatch):
    (closed := io.BytesIO()).close()
    with path.open() as text, path.open("ab") as unreadable:
        for file, message in [
            (text, r"a\.png: it is open as text"),
            (io.StringIO("x"), "open as text"),
            (closed, "<BytesIO>: the file is closed"),
            (io.BytesIO(), "image <BytesIO>: the file is empty"),
            (unreadable, "not open for that"),
            (Upload(path.read_bytes()[:200], "cut.png"), r"image cut\.png: it is damaged"),
        ]:
            with pytest.raises(RebairError, match=message):
                read_picture(file)
    monkeypatch.setattr(file_objects, "MOST_BYTES", 100)
    with pytest.raises(RebairError, match="it has more than"):
        read_picture(Stream(path.read_bytes()))


def test_a_file_that_cannot_be_written_is_explained_and_gets_nothing(path, tmp_path):
    picture, file = Picture(photo(8, 8)), io.BytesIO()
    (closed := io.BytesIO()).close()
    with path.open("rb") as unwritable:
        for target, format, message in [
            (file, None, "give format= as one of png"),
            (file, "pdf", "give format= as one of png"),
            (io.StringIO(), "png", "open as text"),
            (closed, "png", "closed"),
            (unwritable, "png", "not open for that"),
            (tmp_path / "b.jpg", "png", r"must end in \.png"),
        ]:
            with pytest.raises(RebairError, match=message):
                write_picture(picture, target, format=format)
    with pytest.raises(RebairError, match="lose the transparency"):
        write_picture(replace(picture, alpha=torch.zeros(1, 1, 8, 8)), file, format="jpeg")
    assert not file.getvalue()
    write_picture(picture, tmp_path / "b.jpg", format="jpeg")
