"""A run's curves.png. Pillow draws it, because matplotlib would take longer than a short run."""

import functools
import io
import itertools
import math
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from holdover.errors import printable
from holdover.report import markup
from holdover.runs.files import replacing
from holdover.runs.folder import Row
from holdover.runs.metrics import is_time

_COLUMNS, _MOST_PANELS, _MOST_DOTS = 3, 24, 30
_COUNTERS = ("epoch", "step", "env_steps")

# In pixels: a panel, the corner and the size of the plot inside it, and the plot's empty rim.
_PANEL, _LEFT, _TOP, _WIDTH, _HEIGHT, _RIM = (360, 270), 84, 32, 264, 186, 10
_FINE = 3  # A curve is drawn this much larger and then shrunk, which smooths it.
_SMALLEST = 9  # the size of letters that can still be read
_CURVE, _GRID = "#1f77b4", "#e6e6e6"
_HUGE = 1e300  # The difference of two numbers below this is finite.


def draw_curves(rows: Sequence[Row], main_metrics: Sequence[str], path: Path) -> None:
    if names := curve_names(rows, main_metrics):
        with replacing(path) as draft:
            _panels(rows, names).save(draft, compress_level=1)


def curves_html(rows: Sequence[Row], main_metrics: Sequence[str]) -> str:
    """The main metrics and the losses, in a picture that is small enough to store in a notebook."""
    logged = curve_names(rows, main_metrics)
    names = [name for name in logged if name in main_metrics or name.endswith("loss")] or logged
    names = names[:_COLUMNS]
    if not names:
        return ""
    png = io.BytesIO()
    _panels(rows, names).quantize(64, Image.Quantize.MAXCOVERAGE).save(png, "png")
    return markup.picture(png.getvalue(), f"{', '.join(names)} by epoch")


def _panels(rows: Sequence[Row], names: Sequence[str]) -> Image.Image:
    columns, lines = min(len(names), _COLUMNS), math.ceil(len(names) / _COLUMNS)
    picture = Image.new("RGB", (_PANEL[0] * columns, _PANEL[1] * lines), "white")
    for number, name in enumerate(names):
        epochs, values = np.array([(row["epoch"], row[name]) for row in rows if name in row]).T
        line, column = divmod(number, columns)
        picture.paste(_panel(name, epochs, values), (_PANEL[0] * column, _PANEL[1] * line))
    return picture


def curve_names(rows: Sequence[Row], main_metrics: Sequence[str]) -> list[str]:
    """The main metrics come first, and the learning rate last."""
    logged = dict.fromkeys(name for row in rows for name in row)
    ordered = dict.fromkeys([*main_metrics, *sorted(logged, key=lambda name: name == "lr")])
    return [name for name in ordered if name in logged and _is_a_curve(name)][:_MOST_PANELS]


def ticks(low: float, high: float, *, whole: bool = False) -> dict[float, str]:
    """Up to seven round numbers from about `low` to about `high`, each with its label."""
    if _is_constant(low, high):
        return {(low + high) / 2: f"{low:.6g}"}
    rim = (high - low) * 0.04  # The plot's own rim is wider.
    least = max((high - low) / 6, whole)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    counts = range(math.ceil((low - rim) / step), math.floor((high + rim) / step) + 1)
    digits = max(len(str(abs(count) * 5)) for count in counts)  # enough to tell neighbours apart
    return {count * step: f"{count * step:.{max(digits, 6)}g}" for count in counts}


def _is_a_curve(name: str) -> bool:
    return not (name in _COUNTERS or is_time(name) or name.startswith(("test_", "fresh_")))


def _panel(name: str, epochs: np.ndarray, values: np.ndarray) -> Image.Image:
    panel = Image.new("RGB", _PANEL, "white")
    draw, middle = ImageDraw.Draw(panel), _LEFT + _WIDTH // 2
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    _write(panel, (middle, _TOP - 8), printable(name), "ms", size=16)
    _write(panel, (middle, bottom + 26), "epoch", "ma")
    is_shown = np.abs(values) < _HUGE
    if is_shown.any():
        across, up = _Axis(epochs, _WIDTH, whole=True), _Axis(values[is_shown], _HEIGHT)
        for place, label in across.ticks():
            draw.line([(_LEFT + place, _TOP), (_LEFT + place, bottom)], _GRID)
            _write(panel, (_LEFT + place, bottom + 6), label, "ma")
        for place, label in up.ticks():
            draw.line([(_LEFT, bottom - place), (right, bottom - place)], _GRID)
            _write(panel, (_LEFT - 6, bottom - place), label, "rm")
        heights = up.places(np.where(is_shown, values, np.nan))
        panel.paste(_CURVE, (_LEFT, _TOP), _curve(across.places(epochs), _HEIGHT - heights))
    draw.line([(_LEFT, _TOP), (_LEFT, bottom), (right, bottom)], "black")
    return panel


class _Axis:
    """Spreads values over a length in pixels. A constant stands in the middle."""

    def __init__(self, values: np.ndarray, length: int, *, whole: bool = False) -> None:
        self._low, self._high, self._length = float(values.min()), float(values.max()), length
        self._ticks = ticks(self._low, self._high, whole=whole)

    def places(self, values: np.ndarray) -> np.ndarray:
        if _is_constant(self._low, self._high):
            return 0 * values + self._length / 2
        return _RIM + (values - self._low) / (self._high - self._low) * (self._length - 2 * _RIM)

    def ticks(self) -> list[tuple[int, str]]:
        places = self.places(np.array(list(self._ticks)))
        return list(zip(map(int, places), self._ticks.values(), strict=True))


def _is_constant(low: float, high: float) -> bool:
    return high - low <= 1e-6 * max(abs(low), abs(high), 1 / _HUGE)


def _curve(xs: np.ndarray, ys: np.ndarray) -> Image.Image:
    """The mask of a line through the points, with a gap at each NaN."""
    mask = Image.new("L", (_FINE * _WIDTH, _FINE * _HEIGHT))
    draw, points = ImageDraw.Draw(mask), zip(_FINE * xs, _FINE * ys, strict=True)
    for is_gap, group in itertools.groupby(points, lambda point: math.isnan(point[1])):
        if is_gap:
            continue
        piece = list(group)
        draw.line(piece, 255, 2 * _FINE, "curve")
        for point in piece if len(xs) <= _MOST_DOTS or len(piece) == 1 else ():
            draw.circle(point, 3.5 * _FINE, 255)
    return mask.reduce(_FINE)


def _write(
    panel: Image.Image, place: tuple[int, int], text: str, anchor: str, size: int = 13
) -> None:
    """Text that would run off the panel gets smaller letters, and at last loses its middle."""
    room = place[0] if anchor[0] == "r" else 2 * min(place[0], panel.width - place[0])
    while size > _SMALLEST and _font(size).getlength(text) > room - 2:
        size -= 1
    whole, kept = text, min(len(text) // 2, room)
    while kept > 1 and _font(size).getlength(text) > room - 2:
        kept -= 1
        text = f"{whole[:kept]}…{whole[-kept:]}"
    letters, (left, top) = _lettering(text, anchor, size)
    panel.paste("black", (place[0] + left, place[1] + top), letters)


@functools.lru_cache(maxsize=256)
def _lettering(text: str, anchor: str, size: int) -> tuple[Image.Image, tuple[int, int]]:
    """A text's mask, and where it begins. Most labels recur, from panel to panel and run to run."""
    font = _font(size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor)
    return mask, (left, top)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """The font of matplotlib's plots, which has far more letters than Pillow's own."""
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), size)
