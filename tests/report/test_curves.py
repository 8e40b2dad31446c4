import math

import numpy as np
import pytest
from PIL import Image

from holdover.report.curves import draw_curves, ticks


def drawn(values, tmp_path):
    """The rows and the columns of the pixels that have the curve's colour."""
    rows = [{"epoch": epoch, "β $x$": value} for epoch, value in enumerate(values, 1)]
    draw_curves(rows, [], tmp_path / "curves.png")
    return np.nonzero((np.asarray(Image.open(tmp_path / "curves.png")) == (31, 119, 180)).all(-1))


def test_a_rising_line_goes_up_and_to_the_right(tmp_path):
    down, right = drawn([1, 2, 3], tmp_path)
    assert np.corrcoef(down, right)[0, 1] < -0.99


def test_a_value_that_is_not_finite_leaves_a_gap(tmp_path):
    _, right = drawn([1, 2, math.nan, math.inf, 3, 4], tmp_path)
    assert np.diff(np.unique(right)).max() > 0.5 * np.ptp(right)


@pytest.mark.parametrize("values", [[0], [5, 5], [1e-320, 0], [-1e299, 1e299], [1e308, 1]])
def test_any_numbers_can_be_drawn(values, tmp_path):
    assert drawn(values, tmp_path)[0].size


@pytest.mark.parametrize(
    ("low", "high", "whole", "labels"),
    [
        (0.12, 0.93, False, "0.2 0.4 0.6 0.8"),
        (-310, 480, False, "-200 0 200 400"),
        (1, 3, True, "1 2 3"),
        (1, 100, True, "0 20 40 60 80 100"),
        (0, 4e-5, False, "0 1e-05 2e-05 3e-05 4e-05"),
        (1.000001, 1.000005, False, "1.000001 1.000002 1.000003 1.000004 1.000005"),
        (7, 7, False, "7"),
    ],
)
def test_ticks_are_round_and_labelled_apart(low, high, whole, labels):
    found = ticks(low, high, whole=whole)
    assert list(found.values()) == labels.split()
    assert list(found) == pytest.approx(list(map(float, labels.split())), rel=1e-9)
