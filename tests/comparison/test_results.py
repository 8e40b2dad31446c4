"""Differences, verdicts and the sentence under the table."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from holdover.comparison import compare

BASE = [1.0, 2.0, 3.0, 4.0, 5.0]


def shifted(by):
    return [score + by for score in BASE]


def rows(path, **options):
    return json.loads(compare(path, **options).text("json"))


def verdicts(path, **options):
    return [row["verdict"] for row in rows(path, **options)]


def test_a_row_holds_welchs_difference_and_mann_and_whitneys_probability(add_group, tmp_path):
    other = [4.0, 6.0, 7.5, 9.0, 12.0]
    add_group("a", BASE)
    add_group("b", other)
    base, row = rows(tmp_path)
    test = stats.ttest_ind(other, BASE, equal_var=False)
    fields = ["difference", "difference_low", "difference_high", "p_value", "probability_better"]
    pairs_won = stats.mannwhitneyu(other, BASE).statistic
    expected = [4.7, *test.confidence_interval(), test.pvalue, pairs_won / 25]
    assert [row[field] for field in fields] == pytest.approx(expected)
    assert row["verdict"] == "better"
    assert [base[field] for field in (*fields, "verdict", "per")] == [None] * 7


def test_the_sentence_names_each_verdict(add_group, tmp_path):
    for name, gap in [("a", 0), ("b", 9), ("c", -9), ("d", 1)]:
        add_group(name, shifted(gap))
    assert compare(tmp_path).notes[0] == (
        "On success_rate, agent=b is better than agent=a; agent=c is worse; agent=d is undecided."
    )


def test_verdicts_are_corrected_for_the_number_of_groups(add_group, tmp_path):
    assert 0.025 < stats.ttest_ind(shifted(2.5), BASE).pvalue < 0.05
    add_group("a", BASE)
    add_group("b", shifted(2.5))
    assert verdicts(tmp_path) == [None, "better"]
    add_group("c", BASE)
    assert verdicts(tmp_path) == [None, "undecided", "undecided"]
    assert "more than an interval that excludes zero" in compare(tmp_path).notes[-1]


def test_the_seeds_needed_give_four_chances_in_five(add_group, tmp_path):
    # A gap of one deviation takes 17 runs a group at 5% and a power of 80% (Cohen 1988).
    add_group("a", BASE)
    add_group("b", shifted(float(np.std(BASE, ddof=1))))
    assert compare(tmp_path).notes[0].endswith("about 12 more seeds a group would decide it.")


def test_equal_groups_are_not_promised_a_verdict(add_group, tmp_path):
    add_group("a", BASE)
    add_group("b", BASE)
    assert "too small to decide" in compare(tmp_path).notes[0]


def test_a_lower_loss_is_better(add_group, tmp_path):
    add_group("a", shifted(9), value="val_loss")
    add_group("b", BASE, value="val_loss")
    _, row = rows(tmp_path, value="val_loss")
    assert (row["difference"], row["probability_better"], row["verdict"]) == (-9, 1, "better")


def test_a_group_does_not_win_on_the_runs_that_survived(add_group, tmp_path):
    add_group("a", BASE)
    add_group("b", [*shifted(9), math.nan, math.nan])
    add_group("c", [*shifted(-9), math.nan, math.nan])
    assert verdicts(tmp_path) == [None, "undecided", "worse"]


def test_a_seed_that_was_run_again_is_no_further_evidence(add_group, tmp_path):
    for _ in range(5):
        add_group("a", BASE)
        add_group("b", shifted(1))
    assert rows(tmp_path)[1]["p_value"] == pytest.approx(stats.ttest_ind(shifted(1), BASE).pvalue)


def test_folds_are_paired_and_corrected(add_run, tmp_path):
    base, gaps = np.array([0.5, 0.9, 0.6, 0.8, 0.7]), np.array([0.02, 0.03, 0.025, 0.02, 0.03])
    for name, scores, order in [("a", base, range(5)), ("b", base + gaps, [3, 1, 4, 0, 2])]:
        for fold in order:
            data = {"fold": fold, "folds": 5, "split_seed": 0}
            add_run({"agent.name": name, "data": data}, success_rate=[float(scores[fold])])
    first, second = rows(tmp_path)
    margin = stats.t.ppf(0.975, 4) * math.sqrt(1 + 5 / 4)
    assert first["high"] == pytest.approx(0.7 + margin * stats.sem(base))
    assert second["difference_low"] == pytest.approx(0.025 - margin * stats.sem(gaps))
    assert (second["probability_better"], second["verdict"]) == (1, "better")


def test_folds_of_different_splits_are_not_paired(add_run, tmp_path):
    for split, name in enumerate("ab"):
        for fold, score in enumerate(shifted(split / 10)):
            data = {"fold": fold, "folds": 5, "split_seed": split}
            add_run({"agent.name": name, "data": data}, success_rate=[score])
    t = 0.1 / math.sqrt(2 * stats.sem(BASE) ** 2 * (1 + 5 / 4))
    assert rows(tmp_path)[1]["p_value"] == pytest.approx(2 * stats.t.sf(t, 8))


def test_a_higher_negative_return_has_the_larger_ratio_and_bar(add_group, tmp_path):
    add_group("a", [-400], value="return")
    add_group("b", [-100], value="return")
    assert [row["ratio"] for row in rows(tmp_path)] == [1, 4]
    lines = compare(tmp_path).text(width=200).splitlines()
    assert [line.count("█") for line in lines[2:4]] == [5, 20]
