import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from holdover.tasks.diffuse.judging import coverage, frechet_distance, nearest_distance
from holdover.tasks.diffuse.pictures import columns_for, grid
from holdover.tasks.diffuse.quality import features_of, kernel_distance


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


@pytest.mark.parametrize("count", [30, 300])
def test_the_kernel_distance_between_gaussians_follows_its_formula_at_any_count(count):
    """For unit Gaussians in d dimensions, E exp(-|x - y|^2 / h) is known in closed form."""
    rng, like = np.random.default_rng(0), np.array([[-1.0, -1], [1, 1]])
    h = 4 * np.array([1, 1 / 4, 1 / 16, 1 / 64])
    wanted = np.mean(2 * h / (h + 4) * (1 - np.exp(-1 / (h + 4))))
    draws = rng.normal(size=(9000 // count, 2, count, 2))
    found = [kernel_distance(one, other + np.array([1, 0]), like) for one, other in draws]
    assert np.mean(found) == pytest.approx(wanted, abs=0.004)


def test_samples_that_share_a_condition_with_the_data_do_not_bias_the_distance():
    """Each is its condition plus a little noise, in the model and in the data alike."""
    rng, origins, found = np.random.default_rng(0), np.arange(30) % 10, []
    for told in rng.normal(size=(300, 10, 2)):
        drawn, real = (rng.normal(x, 0.1) for x in (told[origins], told))
        found.append(kernel_distance(drawn, real, np.array([[-1.0, -1], [1, 1]]), origins))
    assert np.mean(found) == pytest.approx(0, abs=1e-3)


def test_the_features_notice_a_blur_and_a_little_noise():
    images = np.random.default_rng(0).permutation(load_digits().images)[..., None] / 8 - 1
    real, like, others = images[:500], images[500:1000], images[1000:]
    noise = np.random.default_rng(0).normal(0, 0.2, others.shape)
    same, blurred, noisy = (
        kernel_distance(*(features_of([x]).mean(1) for x in (changed, real, like)))
        for changed in (others, gaussian_filter(others, (0, 0.4, 0.4, 0)), others + noise)
    )
    assert min(blurred, noisy) > 0.005 > 5 * abs(same)
