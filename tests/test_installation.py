import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from helpers import PIP_ALONE, run

ROOT = Path(__file__).parents[1]
# Without `site`, an editable install of the checkout cannot stand in for what the wheel lacks.
# All steps share the process, since importing torch takes longer than most of them.
OFFLINE_STEPS = """
import json, os, sys
steps, sys.path[:0] = json.loads(sys.argv[1]), sys.argv[2:]

def refuse_network(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo")):
        raise RuntimeError("a step reached for the network")

sys.addaudithook(refuse_network)
import rebair_sdk.cli
assert rebair_sdk.cli.__file__.startswith(sys.argv[2])
for program, *arguments in steps:
    try:
        if program == "rebair":
            rebair_sdk.cli.main(arguments)
        else:
            {"cd": os.chdir, "python": lambda code: exec(code, {})}[program](*arguments)
    except SystemExit as stop:
        assert not stop.code, arguments
"""


def readme_steps():
    """Its snippets in order, without those that install, test or wait for a browser."""
    readme = (ROOT / "README.md").read_text("utf-8")
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", readme, re.M | re.S):
        assert language in ("python", "sh")
        if language == "python":
            yield ["python", code]
            continue
        for line in filter(None, code.splitlines()):
            if not line.startswith(("pip install ", "rebair app")):
                yield shlex.split(line, comments=True)


def install_and_run(source, steps, folder):
    run(sys.executable, "-m", "pip", "install", *PIP_ALONE, "--target", folder / "site", source)
    paths = folder / "site", *(path for path in sys.path if "-packages" in path)
    command = sys.executable, "-S", "-c", OFFLINE_STEPS, json.dumps(steps), *paths
    output = run(*command, folder=folder)
    assert float(re.search(r"\(([+-][\d.]+)\)", output)[1]) > 1.5
    assert (folder / "rebair-demo/motorcycle-compare.png").exists()
    assert (folder / "site/rebair_sdk/py.typed").exists()
    return output


def test_the_readme_runs_offline_from_a_wheel_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "pip", "wheel", *PIP_ALONE, "-w", tmp_path, ROOT)
    output = install_and_run(next(tmp_path.glob("*.whl")), list(readme_steps()), tmp_path)
    assert output.count("motorcycle-reference.png: added detail to") == 2
    for name in ("restored.png", "restored.compare.png", "from-python.png"):
        assert (tmp_path / "rebair-demo" / name).exists()


def test_the_demo_runs_offline_when_installed_from_git(tmp_path):
    if not ((ROOT / ".git").exists() and shutil.which("git")):
        pytest.skip("needs a git checkout")
    install_and_run(f"git+{ROOT.as_uri()}", [["rebair", "demo"]], tmp_path)
