"""Breaks a figure's labels into lines that fit, since matplotlib would let them run off it."""

import textwrap
import warnings

_POINTS_PER_INCH = 72
_HINTING = 1.06  # On a screen, letters are rounded to whole pixels, which can widen them this much.


def inches(text: str, size: float) -> float:
    """The width of the longest line, in letters of `size` points."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    measure, font = text_to_path.get_text_width_height_descent, FontProperties(size=size)
    with warnings.catch_warnings(action="ignore"):  # Drawing warns of a missing letter anyway.
        widths = [measure(line, font, ismath=False)[0] for line in text.split("\n")]
    return _HINTING * max(widths) / _POINTS_PER_INCH


def wrapped(text: str, room: float, size: float) -> str:
    """The text in lines of at most `room` inches."""
    lines, letters = text, len(text)
    while letters > 1 and (width := inches(lines, size)) > room:
        letters = max(min(letters - 1, int(max(map(len, lines.split("\n"))) * room / width)), 1)
        lines = textwrap.fill(text, letters)
    return lines
