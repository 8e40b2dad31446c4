"""Differences, verdicts and the sentence under the table."""

import json
import math
import shutil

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
    def power(runs):  # of the t test at 4%, for a gap of one deviation
        bar = stats.t.ppf(0.98, 2 * runs - 2)
        return stats.nct.sf(bar, 2 * runs - 2, math.sqrt(runs / 2))

    more = next(runs for runs in range(5, 99) if power(runs) >= 0.8) - len(BASE)
    add_group("a", BASE)
    add_group("b", shifted(float(np.std(BASE, ddof=1))))
    remedy = f"about {more} more seeds a group would probably decide it."
    assert compare(tmp_path).notes[0].endswith(remedy)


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


def test_groups_on_the_same_seeds_get_the_paired_test(add_group, tmp_path):
    other = [1.4, 2.5, 3.3, 4.6, 5.4]
    add_group("a", BASE, seeds=range(5))
    add_group("b", other[::-1], seeds=[4, 3, 2, 1, 0])
    row, test = rows(tmp_path)[1], stats.ttest_rel(other, BASE)
    found = row["difference_low"], row["difference_high"], row["p_value"]
    assert found == pytest.approx((*test.confidence_interval(), test.pvalue))
    assert row["verdict"] == "better"


def test_copied_folders_count_once(add_run, tmp_path):
    for seed in range(3):
        add_run({"seed": seed}, success_rate=[seed], epoch_time=[1 + seed])
    alone = rows(tmp_path)
    for job in "012":
        shutil.copytree(tmp_path / job, tmp_path / "backup" / job)
    assert rows(tmp_path) == alone
    assert [row["runs"] for row in alone] == [3, 3]
    assert rows(tmp_path, select="backup") == alone
    assert compare(tmp_path).plot().legends[0].get_texts()[0].get_text().endswith("(n=3)")


def test_copies_of_another_tools_log_count_once_without_a_seed(write, tmp_path):
    for job in range(6):
        lines = "".join(f"{epoch},{epoch / 7 + job % 3}\n" for epoch in range(1, 7))
        write(f"ppo_{job}/progress.csv", f"epoch,score\n{lines}")
    assert rows(tmp_path)[0]["runs"] == 3


def test_a_seed_that_was_run_again_is_no_further_evidence(add_group, tmp_path):
    add_group("a", shifted(-0.1), seeds=range(5))
    add_group("a", shifted(0.1), seeds=range(5))
    (row,) = rows(tmp_path)
    interval = stats.ttest_1samp(BASE, 0).confidence_interval()
    assert (row["runs"], row["low"], row["high"]) == pytest.approx((5, *interval))


def test_a_seed_that_crashed_and_was_run_again_is_there(add_run, tmp_path):
    add_run(info={"status": "failed"}, success_rate=[0.1])
    add_run()
    (row,) = rows(tmp_path)
    assert [row[key] for key in ("mean", "runs", "left_out", "unfinished")] == [0.9, 1, 0, 0]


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


def test_negative_returns_get_no_bars(add_group, tmp_path):
    add_group("a", [-400], value="return")
    add_group("b", [-100], value="return")
    assert "█" not in compare(tmp_path).text(width=200)


def test_a_vast_gap_on_too_few_seeds_says_how_many_it_takes(add_group, tmp_path):
    for name, lowest in ("a", 0), ("b", 0.001), ("c", 0.9):
        add_group(name, [lowest, lowest + 0.01, lowest + 0.02])
    # Three runs a group fall on two peaks by luck 2 / 2**6 of the time, which is above 4% / 2.
    assert compare(tmp_path).notes[0].endswith("needs at least 4 seeds a group.")
