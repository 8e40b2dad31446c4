import numpy as np
import pytest
from scipy.linalg import sqrtm

from holdover.tasks.diffuse.judging import coverage, frechet_distance, nearest_distance
from holdover.tasks.diffuse.pictures import columns_for, grid


def test_the_frechet_distance_follows_its_formula():
    rng = np.random.default_rng(0)
    one, other = (rng.normal(size=(n, 4)) @ rng.normal(size=(4, 4)) + n / 50 for n in (50, 80))
    a, b = np.cov(one.T), np.cov(other.T)
    wanted = np.sum((one.mean(0) - other.mean(0)) ** 2) + np.trace(a + b - 2 * sqrtm(a @ b).real)
    assert frechet_distance(one, other) == pytest.approx(wanted)
    wide = rng.normal(size=(5, 40))  # its covariance is singular
    assert frechet_distance(wide, wide + 0.5) == pytest.approx(40 * 0.25)


def test_coverage_reaches_to_each_points_third_neighbour():
    line = np.arange(5.0)[:, None]  # the two ends reach 3 beyond themselves
    assert coverage(np.array([[-3.1], [-2.9], [2.5], [6.9], [7.1]]), line) == 3 / 5


def test_the_nearest_image_is_found_across_batches():
    images, others = np.zeros((2, 2, 2, 1)), [np.full((3, 2, 2, 1), shade) for shade in (0.5, 0.9)]
    images[1] = 1
    assert nearest_distance(images, others) == pytest.approx((0.5 + 0.1) / 2)


def test_a_grid_fills_row_by_row_with_a_class_in_each_column():
    shades = np.linspace(0, 1, 6)[:, None, None, None] * np.ones((48, 48, 1))
    picture = grid([shades[:4], shades[4:]], 6, columns_for(6, 3))
    assert picture[25::50, 25::50, 0].tolist() == [[0, 51, 102], [153, 204, 255]]
