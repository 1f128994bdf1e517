"""ICC profiles for the colours that files state by numbers: primaries and a tone curve."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rebair_sdk.errors import RebairError

Matrix = NDArray[np.float64]
"""3 x 3, from linear RGB to the XYZ of ICC profiles, whose white is D50."""
ToneCurve = tuple[float, float, float, float, float]
"""ICC's g, a, b, c and d: light is (a x + b) ** g from x = d up, and c x below."""

SRGB_CURVE: ToneCurve = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
_VIDEO_CURVE: ToneCurve = (1 / 0.45, 1 / 1.099, 0.099 / 1.099, 1 / 4.5, 0.081)

_D65, _C, _D50_XYZ = (0.3127, 0.329), (0.31, 0.316), (0.9642, 1.0, 0.8249)
SRGB_PRIMARIES = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, *_D65)
"""The x and y of red, green, blue and white."""
ADOBE_PRIMARIES, ADOBE_GAMMA = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *_D65), 563 / 256

_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def gamma_curve(gamma: float) -> ToneCurve:
    return gamma, 1, 0, 0, 0


# By their numbers in ITU-T H.273, where 2 is "not stated".
_PRIMARIES = {
    **dict.fromkeys((1, 2), SRGB_PRIMARIES),
    4: (0.67, 0.33, 0.21, 0.71, 0.14, 0.08, *_C),
    5: (0.64, 0.33, 0.29, 0.6, 0.15, 0.06, *_D65),
    **dict.fromkeys((6, 7), (0.63, 0.34, 0.31, 0.595, 0.155, 0.07, *_D65)),
    9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, *_D65),
    11: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.314, 0.351),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *_D65),
}
_CURVES = {
    **dict.fromkeys((2, 13), SRGB_CURVE),
    **dict.fromkeys((1, 6, 14, 15), _VIDEO_CURVE),
    **{code: gamma_curve(gamma) for code, gamma in {4: 2.2, 5: 2.8, 8: 1}.items()},
}
_HDR_CURVES = {16: "PQ", 18: "HLG"}


def profile_for_codes(primaries: int, curve: int, grey: bool, name: str) -> bytes | None:
    """For PNG's cICP, and the nclx of HEIC and AVIF."""
    if primaries not in _PRIMARIES or curve not in _CURVES:
        kind = f"HDR ({_HDR_CURVES[curve]})" if curve in _HDR_CURVES else f"{primaries}/{curve}"
        raise RebairError(
            f"{name} has the colour space {kind}, which is not supported: "
            "export it as EXR, or with an ICC profile."
        )
    return profile_for(_PRIMARIES[primaries], _CURVES[curve], grey)


def profile_for(primaries: Sequence[float], curve: ToneCurve, grey: bool) -> bytes | None:
    """None for sRGB, and for numbers that describe no colours, which viewers ignore too."""
    matrix = matrix_for(primaries)
    return None if matrix is None or not 0.1 < curve[0] < 10 else profile_with(matrix, curve, grey)


def matrix_for(primaries: Sequence[float]) -> Matrix | None:
    if len(primaries) != 8:
        return None
    x, y = np.array(primaries, float).reshape(4, 2).T
    colours, white = np.hsplit(np.stack([x, y, 1 - x - y]), [3])
    if not (np.isfinite(colours).all() and y[3] > 0.1 and abs(np.linalg.det(colours)) > 1e-3):
        return None
    white = white[:, 0] / y[3]
    gains = (_BRADFORD @ _D50_XYZ) / (_BRADFORD @ white)
    to_d50 = np.linalg.solve(_BRADFORD, gains[:, None] * _BRADFORD)
    return to_d50 @ (colours * np.linalg.solve(colours, white))


def srgb_matrix() -> Matrix:
    matrix = matrix_for(SRGB_PRIMARIES)
    assert matrix is not None
    return matrix


def profile_with(matrix: Matrix, curve: ToneCurve, grey: bool) -> bytes | None:
    """A display profile of version 4, or None for sRGB. Pillow can make none but sRGB's."""
    if curve == SRGB_CURVE and (grey or np.allclose(matrix, srgb_matrix(), atol=2e-3)):
        return None
    tone = b"para" + struct.pack(">4xH2x", 3) + _numbers(curve)
    tags = {
        b"desc": _text("The colours that the original stated"),
        b"cprt": _text("No copyright"),
        b"wtpt": _xyz(_D50_XYZ),
        **{letter + b"TRC": tone for letter in ([b"k"] if grey else [b"r", b"g", b"b"])},
    }
    if not grey:
        tags |= dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(_xyz, matrix.T), strict=True))
    table, body, start = len(tags).to_bytes(4), b"", 132 + 12 * len(tags)
    for tag, content in tags.items():
        table += struct.pack(">4sII", tag, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    kinds, day = b"mntr" + (b"GRAY" if grey else b"RGB ") + b"XYZ ", (2000, 1, 1)
    header = struct.pack(">I4xB3x12s3H6x4s28x", start + len(body), 4, kinds, *day, b"acsp")
    return (header + _numbers(_D50_XYZ)).ljust(128, b"\0") + table + body


def _numbers(values: Any) -> bytes:
    return np.round(np.multiply(values, 65536)).astype(">i4").tobytes()


def _xyz(values: Any) -> bytes:
    return b"XYZ \0\0\0\0" + _numbers(values)


def _text(text: str) -> bytes:
    head = struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", 2 * len(text), 28)
    return head + text.encode("utf-16-be")
