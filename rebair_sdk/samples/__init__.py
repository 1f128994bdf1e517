"""A stereo pair for the demo and the contract tests. NOTICE gives its credit."""

from pathlib import Path

LEFT = Path(__file__).parent / "motorcycle_left.png"
RIGHT = Path(__file__).parent / "motorcycle_right.png"
