"""`rebair demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import rebair_sdk
from rebair_sdk.cli.options import DEFAULT_BACKBONE
from rebair_sdk.cli.terminal import say
from rebair_sdk.samples import LEFT, RIGHT
from rebair_sdk.utils.files import as_path


def demo(
    output: Annotated[Path, Option("--output", "-o", help="Where to write.")] = Path("rebair-demo"),
) -> None:
    """Shrink a photo, restore it with a second view of its scene, and write a comparison."""
    import numpy as np

    from rebair_sdk.data import Degradation
    from rebair_sdk.data.scenes import as_target
    from rebair_sdk.io import Picture, read_picture, write_picture

    restorer = rebair_sdk.wrap(DEFAULT_BACKBONE)
    scale, reference = restorer.backbone.scale, RIGHT
    original = as_target(read_picture(LEFT).colour, scale, 3)
    small = Degradation()(original, scale, np.random.default_rng(0))
    result = restorer.restore(small, reference)

    paths = {
        name: as_path(output) / f"motorcycle-{name}.png"
        for name in ("input", "reference", "result", "compare")
    }
    write_picture(Picture(small), paths["input"])
    write_picture(read_picture(reference), paths["reference"])
    write_picture(Picture(result.image), paths["result"])
    result.save_comparison(paths["compare"])

    bare, wrapped = (
        rebair_sdk.psnr(image, original) for image in (result.backbone_image, result.image)
    )
    say(f"Shrank the left photo of a stereo pair x{scale}, and restored it with the right one.")
    say(f"  {DEFAULT_BACKBONE} alone:  {bare:.2f} dB")
    say(f"  with the reference:  {wrapped:.2f} dB ({wrapped - bare:+.2f})")
    say(f"Open {paths['compare']} to see the difference. For your own photos:")
    say("  rebair restore small.jpg --ref sharp.jpg -o restored.png --compare")
    say("Photos: Middlebury 2014 stereo data set (Scharstein et al.), as shipped by scikit-image.")
