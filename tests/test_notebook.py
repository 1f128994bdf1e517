import base64
import io
from pathlib import Path

import nbformat
import numpy as np
from nbclient import NotebookClient
from PIL import Image

NOTEBOOK = Path(__file__).parents[1] / "examples/restore.ipynb"


def test_the_notebook_shows_its_pictures_outside_the_checkout(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    # Otherwise a user's own kernel named python3, of another environment, would be taken.
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    NotebookClient(notebook, timeout=300, startup_timeout=300).execute(cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    small, result, backbone, comparison, masked = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(output.data["image/png"]))), float)
        for output in outputs
        if "data" in output
    )
    assert (small.shape, result.shape) == ((60, 80, 3), (240, 320, 3))
    assert comparison.shape[1] > 3 * result.shape[1]
    assert np.abs(result - backbone)[:, :140].mean() > 1
    assert np.abs(masked - backbone)[:, :140].mean() < 0.1
    assert np.array_equal(Image.open(tmp_path / "restored.png"), result)
