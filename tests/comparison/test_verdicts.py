import pytest
from false_winners import verdict_rate

from holdover.comparison.verdicts import fewest_runs, holm, lucky_split


def test_holms_adjustment():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_two_runs_a_side_could_land_on_opposite_peaks_by_luck():
    assert [lucky_split(runs, runs) for runs in (2, 3, 4)] == [2 / 2**4, 2 / 2**6, 2 / 2**8]
    assert (fewest_runs(0.05), fewest_runs(0.05 / 2)) == (3, 4)


@pytest.mark.parametrize("scores", ["normal", "two peaks"])
@pytest.mark.parametrize("choices", [2, 5])
def test_equal_choices_rarely_get_a_verdict(choices, scores):
    assert verdict_rate(choices, scores, seeds=5, trials=400) <= 0.06


def test_trimming_does_not_turn_two_peaks_into_a_verdict():
    assert verdict_rate(5, "two peaks", seeds=5, iqm=True, trials=200) <= 0.06


def test_a_real_gap_is_found_as_often_as_a_t_test_finds_it():
    # Five runs a side at two deviations have a power of 0.79, and Welch's test a little less.
    assert verdict_rate(2, "normal", seeds=5, gap=2, trials=400) == pytest.approx(0.79, abs=0.07)
