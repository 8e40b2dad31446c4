import numpy as np
import pytest
from scipy import stats

from holdover.comparison.statistics import difference, estimate, probability_higher


def sample(size, seed=0):
    return list(np.random.default_rng([size, seed]).lognormal(size=size))


def seeded(scores, first=0):
    return dict(enumerate(scores, first))


@pytest.mark.parametrize("size", [2, 3, 5, 30])
def test_mean_and_interval_match_scipy(size):
    values = sample(size)
    interval = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert estimate(values) == pytest.approx((np.mean(values), *interval))


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("size", [5, 7, 10, 30])
def test_the_iqm_is_scipys_and_its_interval_holds_yuens(size):
    values = sample(size)
    # Yuen's two-sample test against a constant zero is the one-sample interval.
    low, high = stats.ttest_ind(values, [0] * 8, equal_var=False, trim=0.25).confidence_interval()
    found = estimate(values, iqm=True)
    assert found.mean == pytest.approx(stats.trim_mean(values, 0.25))
    assert found.low - 1e-9 <= low < high <= found.high + 1e-9


@pytest.mark.parametrize("values", [[0, 1], [0, 1, 0.9], [0.01, 0.02, 0.03, 0.99]])
def test_an_iqm_of_four_runs_or_fewer_has_no_interval(values):
    assert estimate(values, iqm=True)[1:] == (None, None)


@pytest.mark.parametrize(("lower", "upper"), [(4, 1), (6, 2), (8, 2)])
def test_the_iqms_interval_shows_a_peak_that_trimming_hides(lower, upper):
    values = np.array([0] * lower + [1] * upper) + np.arange(lower + upper) / 1000
    found = estimate(list(values), iqm=True)
    assert found.mean < 0.01 < 0.5 < found.high


def test_one_run_gets_no_interval():
    assert estimate([0.5]) == (0.5, None, None)
    assert estimate([]) == (None, None, None)
    assert difference([3], [1, 2])[:5] == (1.5, (1, 2), None, None, None)


def assert_agrees(found, test):
    expected = *test.confidence_interval(0.95), test.pvalue
    assert (found.low, found.high, found.p_value) == pytest.approx(expected)


@pytest.mark.parametrize("size", [2, 3, 5, 30])
def test_a_difference_is_scipys_welch_test(size):
    a, b = sample(size), sample(size, seed=1)
    assert_agrees(difference(a, b), stats.ttest_ind(a, b, equal_var=False))


@pytest.mark.parametrize("size", [5, 30])
def test_a_difference_of_iqms_has_yuens_error_and_is_never_bolder(size):
    a, b = sample(size), sample(size, seed=1)
    found, yuen = difference(a, b, iqm=True), stats.ttest_ind(a, b, equal_var=False, trim=0.25)
    assert found.value / found.error == pytest.approx(yuen.statistic)
    assert found.p_value >= yuen.pvalue - 1e-9


def test_two_runs_against_more_get_hsus_one_degree_of_freedom():
    a, b = [0, 1], [0, 2, 4, 6]
    t = stats.ttest_ind(a, b, equal_var=False).statistic
    assert difference(a, b).p_value == pytest.approx(2 * stats.t.sf(abs(t), 1))


def test_groups_of_unequal_size_get_the_more_cautious_test():
    one_peak, both_peaks = [1.0, 1.01, 0.99], [0, 1] * 5
    assert stats.ttest_ind(one_peak, both_peaks, equal_var=False).pvalue < 0.05
    assert_agrees(difference(one_peak, both_peaks), stats.ttest_ind(one_peak, both_peaks))
    wide, narrow = [0, 5, 9], [0, 1] * 5
    assert_agrees(difference(wide, narrow), stats.ttest_ind(wide, narrow, equal_var=False))


def test_pairs_get_scipys_paired_test():
    a, b = sample(6), sample(6, seed=1)
    assert_agrees(difference(seeded(a), seeded(b)), stats.ttest_rel(a, b))


def test_partly_shared_seeds_get_derricks_test():
    # The example in the manual of the R package Partiallyoverlapping, where p is 0.026.
    a = [20, 21, 16, 18, 14, 12, 14, 17, 14, 15, 18, 20, 11, 19, 14, 15]
    b = [15, 10, 15, 17, 13, 19, 12, 13, 10, 16, 18, 16, 15, 14, 13, 10]
    assert difference(seeded(a), seeded(b, first=8)).p_value == pytest.approx(0.026, abs=5e-4)


@pytest.mark.parametrize("repeats", [1, 3])
def test_folds_get_nadeau_and_bengios_variance(repeats):
    runs = 5 * repeats
    a, b = sample(runs), sample(runs, seed=1)
    factor = np.sqrt(1 + repeats * 5 / 4)
    expected = stats.t.interval(0.95, runs - 1, np.mean(a), factor * stats.sem(a))
    assert estimate(a, folds=5)[1:] == pytest.approx(expected)
    t = stats.ttest_rel(a, b).statistic / factor
    found = difference(seeded(a), seeded(b), folds=5)
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(t), runs - 1))


def test_scores_without_spread_have_no_interval():
    assert estimate([0.1] * 3) == (0.1, None, None)
    assert difference([0.1] * 3, [0.1] * 7)[:5] == (0, (3, 7), None, None, 1)
    assert difference([1, 1], [0, 0])[:5] == (1, (2, 2), None, None, 0)
    assert difference(seeded([0.3, 0.7, 0.9]), seeded([0.2, 0.6, 0.8]))[2:5] == (None, None, 0)


def test_the_probability_is_mann_and_whitneys_share_of_pairs():
    a, b = [1, 2, 2, 5], [2, 0, 3]
    assert probability_higher(seeded(a), seeded(b)) == stats.mannwhitneyu(a, b).statistic / 12
    assert probability_higher(seeded([1, 2, 3, 4]), seeded([0, 2, 2, 5]), paired=True) == 2.5 / 4
