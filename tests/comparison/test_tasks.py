"""--per, --scale and --at."""

import json

import numpy as np
import pytest
from scipy import stats

from holdover.comparison import compare
from holdover.comparison.stratified import profile, stratified_difference, stratified_estimate
from holdover.errors import UserError

SCORES = {
    ("a", "Ant"): [10, 20, 30, 40],
    ("a", "Hop"): [-9, -8, -7, -2],
    ("b", "Ant"): [110, 120, 130, 140],
    ("b", "Hop"): [-8, -7, -7, -6],
}
LENGTHS = {"Ant": 1000, "Hop": 500}  # These follow from the task, and so split no group.
SCALE = "env,low,high\nAnt,0,100\nHop,-10,0\nUnused,0,0\n"
SCALED = {
    "a": [[0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.3, 0.8]],
    "b": [[1.1, 1.2, 1.3, 1.4], [0.2, 0.3, 0.3, 0.4]],
}


@pytest.fixture
def rows(add_group, tmp_path, write):
    for (agent, env), scores in SCORES.items():
        add_group(agent, scores, {"env.id": env, "env.max_episode_steps": LENGTHS[env]})

    def read(scale=None, **options):
        scale = scale and write("scale.csv", scale)
        return json.loads(compare(tmp_path, per="env.id", scale=scale, **options).text("json"))

    return read


def test_each_task_has_its_own_rows_and_baseline(rows, tmp_path):
    assert [(r["per"], r["group"], r["difference"], r["verdict"]) for r in rows()] == [
        ("Ant", "agent=a", None, None),
        ("Ant", "agent=b", 100, "better"),
        ("Hop", "agent=a", None, None),
        ("Hop", "agent=b", -0.5, "undecided"),
    ]
    assert "--per env.id compares them on each task" in compare(tmp_path).notes[-1]


@pytest.mark.parametrize("iqm", [False, True])
def test_the_row_over_all_tasks(rows, iqm):
    *_, a, b = rows(SCALE, iqm=iqm)
    expected = [stats.trim_mean(np.ravel(SCALED[agent]), 0.25 * iqm) for agent in "ab"]
    assert [a["mean"], b["mean"]] == pytest.approx(expected)
    assert (b["per"], b["runs"]) == (None, 8)
    assert b["difference"] == pytest.approx(expected[1] - expected[0])
    # On Ant b wins all 16 pairs, and on Hop 8 with 3 ties.
    assert b["probability_better"] == pytest.approx((16 + 8 + 3 / 2) / 32)


def test_the_interval_over_tasks_is_scipys_stratified_bootstrap():
    strata = np.random.default_rng(0).normal([[0], [1], [2]], size=(3, 10))

    def iqm(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    expected = stats.bootstrap(strata, iqm, method="percentile", rng=1).confidence_interval
    assert stratified_estimate(strata, iqm=True)[1:] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("iqm", [False, True])
def test_the_difference_over_one_task_is_welchs_or_yuens(iqm):
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    found = stratified_difference([a], [b], iqm=iqm)
    expected = stats.ttest_ind(a, b, equal_var=False, trim=0.25 * iqm)
    assert (found.value / found.error, found.p_value) == pytest.approx(tuple(expected))


def test_a_profile_weighs_each_task_alike():
    assert list(profile([[0, 1], [1, 1, 1, 3]], np.array([-1, 0.5, 2]))) == [1, 0.75, 0.125]


def test_a_task_that_a_group_lacks_is_left_out_of_all_tasks(rows, add_group, tmp_path):
    add_group("a", [5, 6], {"env.id": "Swim", "env.max_episode_steps": 1})
    assert rows(SCALE + "Swim,0,1\n")[-2]["mean"] == pytest.approx(np.mean(SCALED["a"]))
    result = compare(tmp_path, per="env.id", scale=tmp_path / "scale.csv")
    assert "Not all groups ran Swim" in result.text()


def test_a_scale_that_a_spreadsheet_saved_reads_the_same(rows):
    assert rows("My scale;;\n\nHigh;Task;Low\n100,0;ant ;0\n0;HOP;-10,0\n") == rows(SCALE)


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ("env,low,high\nAnt,0,1\nHopp,0,1\n", "no row for Hop; did you mean Hopp"),
        ("env,low,high\nAnt,1,1\nHop,0,1\n", "line 2: Ant needs two different numbers"),
        ("env,low,high\nAnt,0,1\nHop,0,1\nAnt,0,2\n", "line 4: Ant has an earlier row"),
        ("env,low,high\nAnt,0,1\nHop,1,0\n", "for some tasks but not for all"),
        ("env,min,max\nAnt,0,1\n", "needs the columns env.id, low and high"),
    ],
)
def test_a_wrong_scale_is_named(rows, scale, message):
    with pytest.raises(UserError, match=message):
        rows(scale)


def test_the_published_mujoco_results(real_data):
    folder = real_data("logs") / "mujoco"
    options = {"value": "return", "per": "env"}
    table = compare(folder / "results.csv", scale=folder / "scale.csv", iqm=True, **options).table
    overall = table[table.per.isna()].set_index("group")["mean"].round(3)
    assert overall.to_dict() == {
        "algorithm=SimbaV2": 1.637,
        "algorithm=CrossQ": 1.565,
        "algorithm=BRO": 1.071,
    }
    early = compare(folder / "results.csv", at="env_steps=1e5", **options).table
    means = early.set_index(["group", "per"])["mean"].round()
    assert means["algorithm=CrossQ", "HalfCheetah-v4"] == 8112
    assert means["algorithm=SimbaV2", "Hopper-v4"] == 2821


def test_at_takes_the_last_row_within_the_budget(add_run, tmp_path):
    add_run(success_rate=[0.9, 0.2, 1.0])
    add_run({"seed": 1}, {"status": "running"}, success_rate=[0.1, 0.4])
    add_run({"seed": 2}, {"status": "running"}, success_rate=[0.1])
    row = compare(tmp_path, at="env_steps=2e2").table.iloc[0]
    assert list(row[["mean", "runs", "left_out"]]) == pytest.approx([0.3, 2, 1])
    assert compare(tmp_path, at={"total_time": 20}, reduce="best").table["mean"][0] == 0.65
    assert "logged nothing within the last tenth" in compare(tmp_path, at="env_steps=290").text()
    for budget in (50, 1000):
        with pytest.raises(UserError, match="the logs span 100 to 300"):
            compare(tmp_path, at=f"env_steps={budget}")
    with pytest.raises(UserError, match="success_rate falls"):
        compare(tmp_path, at="success_rate=0.5")
