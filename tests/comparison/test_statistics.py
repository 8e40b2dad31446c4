import numpy as np
import pytest
from scipy import stats

from holdover.comparison.statistics import difference, estimate, probability_higher, rank_test


def sample(size, seed=0):
    return list(np.random.default_rng([size, seed]).lognormal(size=size))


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
    assert difference([3], [1, 2])[:5] == (1.5, (1, 2), None, None, None)


def assert_agrees(found, test):
    expected = *test.confidence_interval(0.95), test.pvalue
    assert (found.low, found.high, found.p_value) == pytest.approx(expected)


@pytest.mark.parametrize("iqm", [False, True])
@pytest.mark.parametrize("size", [2, 3, 5, 30])
def test_a_difference_is_scipys_welch_or_yuen_test(size, iqm):
    a, b = sample(size), sample(size, seed=1)
    welch = stats.ttest_ind(a, b, equal_var=False, trim=0.25 * iqm)
    assert_agrees(difference(a, b, iqm=iqm), welch)


def test_groups_of_unequal_size_get_the_more_cautious_test():
    one_peak, both_peaks = [1.0, 1.01, 0.99], [0, 1] * 5
    assert stats.ttest_ind(one_peak, both_peaks, equal_var=False).pvalue < 0.05
    assert_agrees(difference(one_peak, both_peaks), stats.ttest_ind(one_peak, both_peaks))
    wide, narrow = [0, 5, 9], [0, 1] * 5
    assert_agrees(difference(wide, narrow), stats.ttest_ind(wide, narrow, equal_var=False))


def test_pairs_get_scipys_paired_test():
    a, b = sample(6), sample(6, seed=1)
    assert_agrees(difference(a, b, paired=True), stats.ttest_rel(a, b))


@pytest.mark.parametrize("repeats", [1, 3])
def test_folds_get_nadeau_and_bengios_variance(repeats):
    runs = 5 * repeats
    a, b = sample(runs), sample(runs, seed=1)
    factor = np.sqrt(1 + repeats * 5 / 4)
    expected = stats.t.interval(0.95, runs - 1, np.mean(a), factor * stats.sem(a))
    assert estimate(a, folds=5)[1:] == pytest.approx(expected)
    t = stats.ttest_rel(a, b).statistic / factor
    found = difference(a, b, paired=True, folds=5)
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(t), runs - 1))


def test_scores_without_spread():
    assert difference([0.1] * 3, [0.1] * 7)[:5] == (0, (3, 7), 0, 0, 1)
    assert difference([1, 1], [0, 0])[:5] == (1, (2, 2), 1, 1, 0)


def test_the_probability_is_mann_and_whitneys_share_of_pairs():
    a, b = [1, 2, 2, 5], [2, 0, 3]
    assert probability_higher(a, b) == stats.mannwhitneyu(a, b).statistic / 12
    assert probability_higher([1, 2, 3, 4], [0, 2, 2, 5], paired=True) == 2.5 / 4


def test_the_rank_test_is_scipys():
    a, b = [1, 4, 6, 7, 9], [0, 2, 3, 5]
    expected = stats.mannwhitneyu(a, b, use_continuity=False, method="asymptotic").pvalue
    assert rank_test(a, b) == pytest.approx(expected)
