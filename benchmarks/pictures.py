"""Make the README's pictures, from photos that may be published.

python benchmarks/pictures.py docs
"""

import sys
from pathlib import Path

import numpy as np
from common import DATA
from PIL import Image, ImageDraw, ImageFont

from rebair_sdk import wrap
from rebair_sdk.data import Degradation
from rebair_sdk.data.scenes import as_target
from rebair_sdk.io import read_photo
from rebair_sdk.samples import LEFT, RIGHT

RIVER, CAVE = (sorted((DATA / "train" / n).iterdir()) for n in ("boof_kayak_a", "boof_cave"))
# The title, the photo and its references, the damage, the scale, and the corner that is shown.
CASES = [
    ("A quarter of the size, JPEG 85", [LEFT, RIGHT], "jpeg:85", 4, (300, 250)),
    ("Shake along 14 pixels", RIVER, "shake:14,noise:1", 1, (230, 400)),
    ("Camera noise", CAVE, "camera:10,jpeg:92", 1, (170, 320)),
]
WIDTH, HEIGHT, ZOOM, LINE, GAP = 190, 120, 2, 28, 6

if __name__ == "__main__":
    folder, restorer = Path(sys.argv[1]), wrap("blind")
    across, down = ZOOM * WIDTH + GAP, ZOOM * HEIGHT + LINE
    sheet = Image.new("RGB", (3 * across - GAP, len(CASES) * down), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(17)
    for row, (title, (path, *references), damage, scale, (x, y)) in enumerate(CASES):
        target = as_target(read_photo(path), scale, 3)
        image = Degradation(damage)(target, scale, np.random.default_rng(0))
        result = restorer.restore(image, references, scale)
        columns = {"input": title, "backbone": "Without a reference", "result": "With references"}
        for column, (which, caption) in enumerate(columns.items()):
            whole = result.to_pil(which).resize(result.to_pil().size, Image.Resampling.BICUBIC)
            part = whole.crop((x, y, x + WIDTH, y + HEIGHT)).resize((ZOOM * WIDTH, ZOOM * HEIGHT))
            sheet.paste(part, (column * across, row * down + LINE))
            draw.text((column * across, row * down + 5), caption, "black", font)
        if path == LEFT:
            result.comparison().save(folder / "demo.jpg", quality=85)
    sheet.save(folder / "cases.jpg", quality=90)
