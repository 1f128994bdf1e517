import os
import subprocess
import sys
from pathlib import Path

CASES = """
import pytest, skips

def test_without_the_data():
    pytest.skip(skips.NO_DATA)

@pytest.mark.skipif(True, reason=skips.NO_CUDA)
def test_without_a_gpu(): ...

@pytest.mark.xfail
def test_a_known_fault():
    assert False

def test_without_a_package():
    pytest.importorskip("an_absent_package")

@pytest.mark.skip(reason="for now")
def test_put_off(): ...
"""


def test_only_the_expected_skips_pass(tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('absent_too')")
    variables = {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "skips", "--continue-on-collection-errors"]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | variables
    )
    assert "1 failed, 2 skipped, 1 xfailed, 2 errors" in done.stdout
    assert "An unexpected skip: for now" in done.stdout
    assert done.returncode == 1
