"""--per, --scale and --at."""

import json

import numpy as np
import pytest
from scipy import stats

from holdover.comparison import compare
from holdover.comparison.curves import profile
from holdover.comparison.statistics import estimate_over_tasks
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


def test_tasks_are_judged_against_each_other_only_on_request(rows, tmp_path):
    result = compare(tmp_path)
    assert result.table.verdict.fillna("").tolist() == ["", "", "better", ""]
    assert "they ran other tasks; add --per env.id" in result.notes[0]
    assert compare(tmp_path, select="agent=a", by="env.id").table.verdict[1] == "worse"


def test_the_footer_names_each_tasks_own_baseline(add_group, tmp_path):
    for agent, env in zip("abcd", ["Ant", "Ant", "Hop", "Hop"], strict=True):
        add_group(agent, [1, 2], {"env.id": env})
    notes = compare(tmp_path, per="env.id").notes
    assert "Ratios and differences are to agent=a in Ant; agent=c in Hop." in notes


@pytest.mark.parametrize("iqm", [False, True])
def test_the_row_over_all_tasks(rows, iqm):
    *_, a, b = rows(SCALE, iqm=iqm)
    expected = [stats.trim_mean(np.ravel(SCALED[agent]), 0.25 * iqm) for agent in "ab"]
    assert [a["mean"], b["mean"]] == pytest.approx(expected)
    assert (b["per"], b["runs"]) == (None, 8)
    assert b["difference"] == pytest.approx(expected[1] - expected[0])
    # On Ant b wins all 16 pairs, and on Hop 8 with 3 ties.
    assert b["probability_better"] == pytest.approx((16 + 8 + 3 / 2) / 32)


def test_the_interval_over_two_tasks_is_half_of_welchs_for_their_sum():
    a, b = np.random.default_rng(0).normal(0, [[1], [3]], size=(2, 3))
    low, high = stats.ttest_ind(a, -b, equal_var=False).confidence_interval()
    found = estimate_over_tasks([dict(enumerate(a)), dict(enumerate(b))])
    assert found[1:] == pytest.approx((low / 2, high / 2))


def test_more_runs_of_an_easy_task_do_not_raise_the_iqm():
    hard, easy = [0.1, 0.2, 0.3, 0.4], [1.1, 1.2, 1.3, 1.4]
    found = estimate_over_tasks([dict(enumerate(hard)), dict(enumerate(easy * 3))], iqm=True)
    assert found.mean == pytest.approx(stats.trim_mean(hard + easy, 0.25))


def test_an_iqm_over_two_seeds_a_task_has_no_interval_and_no_verdict(add_group, write, tmp_path):
    scores = {"a": ([10, 20], [80, 90]), "b": ([12, 25], [83, 88])}
    for agent, both in scores.items():
        for env, each in zip(("Ant", "Hop"), both, strict=True):
            add_group(agent, each, {"env.id": env}, seeds=range(2))
    scale = write("scale.csv", "env,low,high\nAnt,0,100\nHop,0,100\n")
    result = compare(tmp_path, per="env.id", scale=scale, iqm=True)
    row = result.table.iloc[-1]
    assert (row.difference, row.verdict) == (pytest.approx(0.04), "undecided")
    assert row[["low", "high", "difference_low", "difference_high"]].isna().all()
    assert result.notes[2].endswith("a verdict needs at least 3 seeds a group and task.")


def test_a_profile_weighs_each_task_alike():
    tasks = [dict(enumerate(scores)) for scores in ([0, 1], [1, 1, 1, 3])]
    assert list(profile(tasks, np.array([-1, 0.5, 2]))) == [1, 0.75, 0.125]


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
    for budget in (50, 1000):
        with pytest.raises(UserError, match="the logs span 100 to 300"):
            compare(tmp_path, at=f"env_steps={budget}")
    with pytest.raises(UserError, match="success_rate falls"):
        compare(tmp_path, at="success_rate=0.5")
