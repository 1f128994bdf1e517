import re
import shutil
import sys
from pathlib import Path

import pytest

from helpers import PIP_ALONE, run

ROOT = Path(__file__).parents[1]
# Without `site`, an editable install of the checkout cannot stand in for what the wheel lacks.
OFFLINE_DEMO = """
import sys
sys.path[:0] = sys.argv[1:]

def refuse_network(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo")):
        raise RuntimeError("the demo reached for the network")

sys.addaudithook(refuse_network)
import rebair_sdk.cli
assert rebair_sdk.cli.__file__.startswith(sys.argv[1])
rebair_sdk.cli.main(["demo"])
"""


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_offline_outside_the_checkout(origin, tmp_path):
    pip = [sys.executable, "-m", "pip"]
    if origin == "wheel":
        run(*pip, "wheel", *PIP_ALONE, "-w", tmp_path, ROOT)
        source = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists() and shutil.which("git"):
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    run(*pip, "install", *PIP_ALONE, "--target", tmp_path / "site", source)
    paths = tmp_path / "site", *(path for path in sys.path if "-packages" in path)
    output = run(sys.executable, "-S", "-c", OFFLINE_DEMO, *paths, folder=tmp_path)
    assert float(re.search(r"\(([+-][\d.]+)\)", output)[1]) > 1.5
    assert (tmp_path / "rebair-demo/motorcycle-compare.png").exists()
    assert (tmp_path / "site/rebair_sdk/py.typed").exists()
