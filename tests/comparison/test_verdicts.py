import pytest
from false_winners import Design, measure

from holdover.comparison.statistics import decide, difference, fewest_runs, holm, lucky_split


def test_holms_adjustment():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_two_runs_a_side_could_land_on_opposite_peaks_by_luck():
    assert [lucky_split(runs, runs) for runs in (2, 3, 4)] == [2 / 2**4, 2 / 2**6, 2 / 2**8]
    assert (fewest_runs(0.05), fewest_runs(0.05 / 2)) == (3, 4)


@pytest.mark.parametrize(
    "design",
    [
        Design("own seeds", "two peaks", 5, choices=5),
        Design("same seeds", "two peaks", 5, iqm=True),
        *(Design(runs, "normal", 5) for runs in ("copied", "crashed", "best crashed", "unequal")),
    ],
    ids=str,
)
def test_equal_choices_rarely_get_a_verdict(design):
    assert measure(design, trials=200)["verdicts"] <= 0.08  # 5%, and twice the simulation's error


@pytest.mark.parametrize(("seeds", "iqm"), [(2, False), (3, False), (3, True)])
def test_intervals_over_tasks_cover_the_truth(seeds, iqm):
    found = measure(Design("own seeds", "normal", seeds, tasks=3, iqm=iqm), trials=200)
    assert min(found[kind]["coverage"] for kind in ("centre", "difference")) >= 0.92


def test_a_real_gap_is_found_as_often_as_a_t_test_finds_it():
    # Five runs a side at two deviations have a power of 0.75 at 4%, and Welch's test a little less.
    found = measure(Design("own seeds", "normal", 5, gap=2), trials=400)
    assert found["verdicts"] == pytest.approx(0.75, abs=0.07)


@pytest.mark.parametrize(("folds", "verdict"), [(3, "undecided"), (4, "better")])
def test_three_folds_are_too_few_for_a_verdict(folds, verdict):
    ours = {fold: 1 + fold / 100 for fold in range(folds)}
    found = difference(ours, dict.fromkeys(ours, 0.0), folds=folds)
    assert found.p_value < 0.001
    assert decide([found]) == [verdict]
