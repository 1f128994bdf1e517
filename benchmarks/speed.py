"""Time each interface, in seconds and yardsticks. Run it on a quiet machine.

python benchmarks/speed.py [PART]...
"""

import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import JOBS, SCENE, SHARED, as_files, job, report, seconds, stand_in, yardstick
from stages import breakdown

from rebair_sdk import AddonConfig, load_matcher, wrap
from rebair_sdk.data import Degradation
from rebair_sdk.evaluation.costs import peak_memory_gb
from rebair_sdk.io import Picture, read_photo, write_picture
from rebair_sdk.ops.resizing import resize

# A child's peak memory counts its parent's, so a small process in between reads it.
MEASURED = (
    "import resource, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
TINY = "--backbone=tiny-edsr-x4"


def command(name: str, *arguments: object) -> None:
    """A whole process, from its start."""
    start = time.perf_counter()
    line = [
        sys.executable,
        "-c",
        MEASURED,
        sys.executable,
        "-m",
        "rebair_sdk",
        *map(str, arguments),
    ]
    kilobytes = int(subprocess.check_output(line))
    report(name, time.perf_counter() - start, f"{kilobytes / 2**20:.2f} GB")


def restore_command(name: str, inputs: Path, references: Path, *options: str) -> None:
    output = inputs.parent / "out"
    command(
        f"{name}, rebair restore", "restore", inputs, "--ref", references, "-o", output, *options
    )


def commands(folder: Path) -> None:
    command("rebair --help", "--help")
    command("rebair demo", "demo", "-o", folder)
    for name, shape in JOBS.items():
        restore_command(name, *as_files(folder / name, *job(*shape)), TINY)


def in_python(folder: Path) -> None:
    restorer, (image, references) = wrap("tiny-edsr-x4"), job(*JOBS["standard job"])
    exact, prepared = wrap("tiny-edsr-x4", precision="fp32"), restorer.prepare(references)
    report("standard job, tensors", seconds(lambda: restorer(image, references)))
    report("standard job, tensors, prepared references", seconds(lambda: restorer(image, prepared)))
    report("standard job, tensors, fp32", seconds(lambda: exact(image, references)))
    fast = wrap("tiny-edsr-x4", quality="fast")
    report("standard job, tensors, fast", seconds(lambda: fast(image, references)))
    report("1.2 MP, tensors", seconds(partial(restorer, *job(*JOBS["1.2 MP"])), 1))
    for name, shape in JOBS.items():
        files = as_files(folder / name, *job(*shape))
        work = lambda files=files: restorer.restore(*files).save(folder / "out.png")  # noqa: E731
        report(f"{name}, restore and save", *breakdown(work))


def default(folder: Path) -> None:
    """`blind`, which also takes a shaken photo at its own size."""
    restorer, arguments = wrap("blind"), job(*JOBS["standard job"])
    report("blind, standard job, tensors", seconds(partial(restorer, *arguments)))
    restore_command("blind, standard job", *as_files(folder / "small", *arguments))
    for name, length in (("1.2 MP", 16), ("12 MP", 50)):
        size = JOBS[name][:2]
        sharp = resize(read_photo(SCENE / "target.png"), size)
        image = Degradation(f"shake:{length}")(sharp, 1, np.random.default_rng(0))
        files = as_files(folder / name, image, job(*size, 1)[1])
        restore_command(f"blind, {name}, shaken", *files, "--scale=1")


def calls(folder: Path) -> None:
    """What decides the time on a GPU."""
    counter = runpy.run_path(str(Path(__file__).parents[1] / "tests/device_work.py"))["DeviceWork"]
    restorer, (image, references) = wrap("tiny-edsr-x4"), job(*JOBS["standard job"])
    restorer(image, references)
    for batch in (1, 4):
        images, *own = (one.repeat(batch, 1, 1, 1) for one in (image, *references))
        with counter() as work:
            restorer(images, own)
        print(f"standard job, batch {batch}: {work.calls} torch calls, {work.waits} waits")


def many(folder: Path) -> None:
    """Memory against the number of 12-megapixel references, and of files."""
    image, views = job(*JOBS["standard job"])
    for count in (5, 50):
        shifted = (resize(views[n % 5][..., n // 5 :], (3000, 4000)) for n in range(count))
        restore_command(f"{count} references", *as_files(folder / f"r{count}", image, shifted))
    for count in (10, 300):
        inputs = folder / f"f{count}/inputs"
        for n in range(count):
            write_picture(
                Picture(image[..., n % 20 : 63 + n % 20, n // 20 : 100]), inputs / f"{n}.png"
            )
        restore_command(f"{count} files", inputs, SCENE / "ref_1.jpg")


def phone(folder: Path) -> None:
    """A 12-megapixel input with no options, which makes 192 megapixels."""
    write_picture(
        Picture(resize(read_photo(SCENE / "target.png"), (3000, 4000))), folder / "in.jpg"
    )
    command(
        "12 MP to 192 MP, no references", "restore", folder / "in.jpg", "-o", folder / "out.png"
    )


@torch.no_grad()
def overhead(folder: Path) -> None:
    """`wrap` without references against the bare module, in turns so that drift cancels."""
    for model in ("tiny-edsr-x4", SHARED / "data/weights/DCTLSA_x4.pth"):
        restorer = wrap(model, precision="fp32")
        for size, rounds in (((32, 32), 60), ((83, 125), 20), ((240, 320), 5)):
            image, bare = torch.rand(1, 3, *size), restorer.backbone.module
            ratios = [
                seconds(partial(restorer, image), 1) / seconds(partial(bare, image), 1)
                for _ in range(rounds)
            ]
            print(
                f"no references, {restorer.backbone.name}, {size}: {median(ratios) - 1:+.1%}",
                flush=True,
            )


def paper_model(folder: Path) -> None:
    """Time does not depend on the weights. Run first, the peak memory is this part's."""
    image, references = job(332, 500, 5)
    pdcnet = load_matcher("pdcnet", weights=stand_in("pdcnet_plus", folder))
    for name in ("ccn-paper", "ccn"):
        ccn = load_matcher(name, weights=stand_in("ccn", folder))
        restorer = wrap("tiny-edsr-x4", addon=AddonConfig(preset="large"), matchers=(ccn, pdcnet))
        taken = seconds(partial(restorer, image, references), 2)
        memory = f"{peak_memory_gb(restorer.device):.2f} GB"
        report(f"standard job, large, {name}, pdcnet", taken, memory)


def adaptation(folder: Path) -> None:
    """EDSR baseline x2. Each call has a new adaptation, so nothing is left from an earlier one."""
    model, sharp = stand_in("edsr_baseline_x2", folder), read_photo(SCENE / "target.png")
    for size in ((240, 320), (510, 680)):
        image = Degradation("noise:20,jpeg:70")(resize(sharp, size), 1, np.random.default_rng(0))
        for name in ("srtta", "srtta-paper")[: 1 + (size[0] < 500)]:
            start = time.perf_counter()
            note = wrap(model, adapt=name).restore(image).adaptation
            report(f"{name}, {size[1]}x{size[0]}", time.perf_counter() - start, note)


PARTS = {
    part.__name__: part
    for part in (
        paper_model,
        commands,
        in_python,
        default,
        calls,
        many,
        phone,
        adaptation,
        overhead,
    )
}

if __name__ == "__main__":
    print(f"one yardstick: {yardstick():.3f} s")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch))
