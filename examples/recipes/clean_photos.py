"""Cut SRTTA's shipped clean photos out of scikit-image's public-domain samples.

python examples/recipes/clean_photos.py plugins/rebair_srtta/photos
"""

import sys
from pathlib import Path

from PIL import Image
from skimage import data

SIDE = 256
# Left, top and side of a square, which is reduced.
SQUARES = {
    "astronaut": (0, 0, 512),
    "camera": (80, 50, 420),
    "chelsea": (90, 0, 300),
    "coffee": (120, 0, 400),
    "rocket": (170, 0, 427),
    "gravel": (0, 0, 320),
}

if __name__ == "__main__":
    for name, (left, top, side) in SQUARES.items():
        photo, box = Image.fromarray(getattr(data, name)()), (left, top, left + side, top + side)
        small = photo.resize((SIDE, SIDE), Image.Resampling.LANCZOS, box)
        small.save(Path(sys.argv[1]) / f"{name}.png", optimize=True)
