"""Enlarge a photo four times in onnxruntime, with neither torch nor rebair-sdk.

rebair export -o network.onnx
python restore_with_onnx.py network.onnx small.jpg restored.png sharp.jpg [more references]
"""

import sys
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

SCALE, TILE, HALO = 4, 384, 16


def read(path):
    if (image := cv2.imread(path)) is None:
        sys.exit(f"Cannot read {path}.")
    return image


def as_planes(images):
    """From H x W x BGR in 0..255 to N x RGB x H x W in 0..1."""
    return np.stack(images)[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255


def place(image, reference):
    """The reference at about the image's scale, and where the image's pixels lie in it."""
    sift = cv2.SIFT_create()
    (ours, our_codes), (theirs, their_codes) = (
        sift.detectAndCompute(one, None) for one in (image, reference)
    )
    pairs = cv2.BFMatcher().knnMatch(our_codes, their_codes, 2) if ours and theirs[1:] else []
    found = [
        (ours[a.queryIdx].pt, theirs[a.trainIdx].pt)
        for a, b in pairs
        if a.distance < 0.8 * b.distance
    ]
    here, there = np.float32(found).reshape(-1, 2, 2).transpose(1, 0, 2)
    homography = cv2.findHomography(here, there, cv2.RANSAC, 8)[0] if len(found) >= 4 else None
    if homography is None:
        sys.exit("A reference does not seem to show this scene.")
    zoom = min(1, here.std(0).sum() / there.std(0).sum())
    if zoom > 0.7:  # Reducing it so little would only blur it.
        return reference, homography
    reduced = cv2.resize(reference, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    return reduced, np.diag([zoom, zoom, 1]) @ homography


network, source, destination, *others = sys.argv[1:]
if Path(destination).exists():
    sys.exit(f"{destination} exists already.")
session = onnxruntime.InferenceSession(network, providers=["CPUExecutionProvider"])
enlarged = cv2.resize(read(source), None, fx=SCALE, fy=SCALE, interpolation=cv2.INTER_CUBIC)
restored = enlarged  # Your backbone's output goes here. Bicubic enlargement is the plainest one.

references, homographies = zip(*(place(restored, read(path)) for path in others), strict=True)
sizes = np.array([reference.shape[:2] for reference in references])
references = as_planes(
    [
        np.pad(reference, ((0, down), (0, right), (0, 0)), "edge")
        for reference, (down, right) in zip(references, sizes.max(0) - sizes, strict=True)
    ]
)

# Tiles bound the memory, and suit a file of a fixed size too. Each one's rim is only context.
rows, columns = (n if isinstance(n, int) else TILE for n in session.get_inputs()[0].shape[2:])
height, width = restored.shape[:2]
rims = (0, 0), (0, 0), (HALO, rows), (HALO, columns)
pictures = np.pad(as_planes([restored, enlarged]), rims, "reflect")
output = pictures[0].copy()
for top, left in product(range(0, height, rows - 2 * HALO), range(0, width, columns - 2 * HALO)):
    tile = np.s_[..., top : top + rows, left : left + columns]
    shift = np.array([[1, 0, left - HALO], [0, 1, top - HALO], [0, 0, 1]])
    inputs = {
        "restored": pictures[:1][tile],
        "enlarged": pictures[1:][tile],
        "scale": np.float32([SCALE]),
        "references": references,
        "homographies": np.float32(np.stack(homographies) @ shift),
        "sizes": np.float32(sizes[:, ::-1]),
    }
    result, usage = session.run(["result", "usage"], inputs)
    output[tile][:, HALO:-HALO, HALO:-HALO] = result[0, :, HALO:-HALO, HALO:-HALO]

output = output[::-1, HALO : HALO + height, HALO : HALO + width].transpose(1, 2, 0)
if not cv2.imwrite(destination, (output.clip(0, 1) * 255).round().astype(np.uint8)):
    sys.exit(f"Cannot write {destination}.")
