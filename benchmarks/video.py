"""Video against the same frames restored as photos: gain, flicker, time and memory.

    python benchmarks/video.py [--tuning] [--scenes "easy*"] [--frames 18] [--quality fast]
    python benchmarks/video.py --memory

A clip pans over a scene's first photo, and its still is the second. `--tuning` takes scenes of the
training set. Times are those of the CPU, so run it with OMP_NUM_THREADS=1.
"""

import argparse
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean

import av
import torch
from common import DATA, EVAL_SCENES, SCENE
from torch import Tensor

from rebair_sdk import Restorer, ops, psnr, wrap
from rebair_sdk.data.scenes import Scene, find_scenes
from rebair_sdk.io import read_photo
from rebair_sdk.video import read_frames, restore_frames, restore_video

SIZE, SCALE, STEP = (224, 304), 4, (1, 3)
"""A step is in whole pixels of the result, down and across, so that errors can be compared."""


def pan(photo: Tensor, frames: int) -> Iterator[tuple[Tensor, tuple[int, int]]]:
    """Each frame, and its corner in the photo. It turns back at the photo's edges."""
    room = [n - side for n, side in zip(ops.size_of(photo), SIZE, strict=True)]
    for index in range(frames):
        paths = zip(room, STEP, strict=True)
        y, x = (n - abs((n // 3 + index * step) % (2 * n) - n) for n, step in paths)
        yield photo[..., y : y + SIZE[0], x : x + SIZE[1]], (y, x)


def write_clip(path: Path, photo: Tensor, frames: int) -> None:
    """Without loss."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1", 24, pix_fmt="bgr0")
        small = ops.scaled(SIZE, 1 / SCALE)
        stream.codec_context.height, stream.codec_context.width = small
        for target, _ in pan(photo, frames):
            pixels = ops.to_bytes(ops.resize(target, small))[0].permute(1, 2, 0).contiguous()
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.numpy(), "rgb24")))
        file.mux(stream.encode())


def flicker(images: list[Tensor], truth: list[tuple[Tensor, tuple[int, int]]]) -> float:
    """How much the error at one point of the scene changes from frame to frame: RMS, in 0..255."""
    errors = [ops.to_grey(i.clamp(0, 1) - t) for i, (t, _) in zip(images, truth, strict=True)]
    changes = [
        (now.roll((y - last_y, x - last_x), (2, 3)) - last)[..., 8:-8, 8:-8].square().mean()
        for last, now, (_, (last_y, last_x)), (_, (y, x)) in zip(
            errors, errors[1:], truth, truth[1:], strict=False
        )
    ]
    return 255 * math.sqrt(fmean(changes))


def timed(work: Callable[[], object]) -> tuple[object, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def measure(
    photos: Restorer, video: Restorer, scene: Scene, frames: int, folder: Path
) -> dict[str, float]:
    photo, still = ops.to_rgb(read_photo(scene.photos[0])), photos.prepare(scene.photos[1])
    truth, clip, output = list(pan(photo, frames)), folder / "clip.mkv", folder / "out.mp4"
    write_clip(clip, photo, frames)
    inputs = [frame.image for frame in read_frames(clip)]
    photos(inputs[0], still)
    results = {"backbone": [photos(image) for image in inputs]}
    results["photo"], as_photos = timed(lambda: [photos(image, still) for image in inputs])
    results["frames"], as_frames = timed(
        lambda: [frame.image for frame in restore_frames(video, clip, still)]
    )
    _, as_file = timed(lambda: restore_video(video, clip, output, still, overwrite=True))
    results["file"] = [frame.image for frame in read_frames(output)]
    scores = {
        name: torch.tensor([psnr(i, t) for i, (t, _) in zip(images, truth, strict=True)])
        for name, images in results.items()
    }
    gains = {name: scores[name] - scores["backbone"] for name in ("photo", "frames", "file")}
    return {
        **{f"dB {name}": float(gain.mean()) for name, gain in gains.items()},
        **{f"worst {n}": float((gains[n] / gains["photo"]).min()) for n in ("frames", "file")},
        **{f"flicker {name}": flicker(images, truth) for name, images in results.items()},
        "cost frames": as_frames / as_photos,
        "cost file": as_file / as_photos,
    }


def peak_memory(folder: Path, frames: int) -> None:
    """Of this process, in which nothing else has run."""
    write_clip(folder / "clip.mkv", read_photo(SCENE / "target.png"), frames)
    still = sorted(SCENE.glob("ref*"))[0]
    restore_video(wrap("blind"), folder / "clip.mkv", folder / "out.mp4", still)
    print(f"{frames} frames: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--scenes", default="*", help="A pattern for their names.")
    parser.add_argument("--frames", type=int, default=18)
    parser.add_argument("--backbone", default="blind")
    parser.add_argument("--quality", default="best", help="Of the video. Photos get the best.")
    parser.add_argument("--memory", type=int, nargs="?", const=0, metavar="FRAMES")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.memory:
            return peak_memory(Path(folder), options.memory)
        if options.memory == 0:
            for frames in ("30", "300"):
                subprocess.run([sys.executable, __file__, "--memory", frames], check=True)
            return None
        photos, video = wrap(options.backbone), wrap(options.backbone, quality=options.quality)
        rows = []
        scenes = find_scenes(DATA / "train") if options.tuning else EVAL_SCENES
        for scene in (scene for scene in scenes if fnmatch(scene.name, options.scenes)):
            size = ops.size_of(read_photo(scene.photos[0]))
            if all(n > side for n, side in zip(size, SIZE, strict=True)):
                rows.append(measure(photos, video, scene, options.frames, Path(folder)))
                print(scene.name, *(f"{k} {v:.2f}" for k, v in rows[-1].items()), sep=", ")
        gaining = [row for row in rows if row["dB photo"] > 0.5]
        print(f"Of {len(rows)} scenes, {len(gaining)} gain over 0.5 dB as photos. Of those:")
        for name in ("frames", "file"):
            on_average = sum(row[f"dB {name}"] >= 0.9 * row["dB photo"] for row in gaining)
            always = sum(row[f"worst {name}"] >= 0.9 for row in gaining)
            print(f"  {name}: {on_average} keep 90% on average, and {always} in every frame")
        print("mean", *(f"{k} {fmean(row[k] for row in rows):.2f}" for k in rows[0]), sep=", ")
    return None


if __name__ == "__main__":
    main()
