import numpy as np
import pytest
from scipy import stats

from holdover.comparison.statistics import estimate


def sample(size):
    return list(np.random.default_rng(size).lognormal(size=size))


@pytest.mark.parametrize("size", [2, 3, 5, 30])
def test_mean_and_interval_match_scipy(size):
    values = sample(size)
    interval = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert estimate(values) == pytest.approx((np.mean(values), *interval))


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("size", [3, 4, 7, 10, 30])
def test_iqm_and_interval_match_scipy(size):
    values = sample(size)
    # Yuen's two-sample test against a constant zero is the one-sample interval.
    yuen = stats.ttest_ind(values, np.zeros(8), equal_var=False, trim=0.25)
    expected = stats.trim_mean(values, 0.25), *yuen.confidence_interval(0.95)
    assert estimate(values, iqm=True) == pytest.approx(expected)


def test_one_run_gets_no_interval():
    assert estimate([0.5]) == (0.5, None, None)
    assert estimate([]) == (None, None, None)
