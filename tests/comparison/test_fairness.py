"""Runs are compared at equal budgets, on held-out scores measured alike, or not at all."""

import json
import random

import pytest

from holdover.comparison import compare
from holdover.errors import UserError

LUCK = {"a": [0.0, 0.3, 0.1, 0.4, 0.2], "b": [0.2, 0.1, 0.4, 0.0, 0.3]}
EVAL = {"overrides": [], "checkpoint": "last", "epoch": 3}


def rows(path, **options):
    return json.loads(compare(path, **options).text("json"))


@pytest.fixture
def add_curves(add_run):
    """Five seeds that gain 10 an epoch. Those with fewer epochs than planned have crashed."""

    def add(agent, lengths, lead=0, planned=3, config=None):
        for seed, (luck, length) in enumerate(zip(LUCK[agent], lengths, strict=True)):
            settings = {"agent.name": agent, "seed": seed, "epochs": planned} | (config or {})
            curve = [10 * epoch + luck + lead for epoch in range(1, length + 1)]
            info = {"status": "finished" if length == planned else "failed"}
            add_run(settings, info, success_rate=curve)

    return add


@pytest.fixture
def add_logs(write):
    def add(agent, lengths, lead=0, every=1):
        for seed, (luck, length) in enumerate(zip(LUCK[agent], lengths, strict=True)):
            steps = range(every, length + 1, every)
            lines = "".join(f"{100 * step},{10 * step + luck + lead}\n" for step in steps)
            write(f"{agent}_{seed}/progress.csv", f"total_timesteps,score\n{lines}")

    return add


@pytest.mark.parametrize("lengths", [[1, 1, 1, 1, 3], [1, 2, 1, 3, 3], [2] * 5])
@pytest.mark.parametrize("reduce", ["last", "mean"])
def test_an_equal_method_whose_runs_crashed_is_not_worse(add_curves, tmp_path, lengths, reduce):
    add_curves("a", [3] * 5)
    add_curves("b", lengths)
    row = rows(tmp_path, reduce=reduce)[1]
    assert (row["runs"], row["verdict"]) == (lengths.count(3), "undecided")
    assert (row["low"], row["difference_low"]) == (None, None)  # The survivors may be the worst.
    assert f"compare --at epoch={min(lengths)}" in compare(tmp_path).notes[0]


@pytest.mark.parametrize(("lead", "verdict"), [(5, "better"), (-5, "worse")])
def test_a_lead_that_also_holds_where_all_runs_got_is_a_verdict(
    add_curves, tmp_path, lead, verdict
):
    add_curves("a", [3, 3, 3, 3, 2])
    add_curves("b", [3, 3, 3, 3, 2], lead)
    assert rows(tmp_path)[1]["verdict"] == verdict


def test_a_budget_that_the_labels_name_is_a_choice(add_curves, tmp_path):
    add_curves("a", [3] * 5)
    add_curves("b", [6] * 5, planned=6)
    assert rows(tmp_path)[1]["verdict"] == "better"
    assert rows(tmp_path, by="agent")[1]["verdict"] is None


def test_a_budget_that_an_experiment_hides_wins_nothing(add_curves, tmp_path):
    add_curves("a", [3] * 5)
    add_curves("b", [6] * 5, planned=6, config={"experiment": "longer"})
    assert rows(tmp_path)[1]["verdict"] is None
    assert "compare --at epoch=3" in compare(tmp_path).notes[0]


@pytest.fixture
def add_agents(add_run):
    """Five seeds whose cycles are planned at 250 steps, and which score more with each step."""

    def add(agent, cycles, epochs=2, overshoot=0, stop=None, lead=0):
        config = {"rl.cycles_per_epoch": cycles, "rl.steps_per_cycle": 250, "epochs": epochs}
        steps = [250 * cycles * epoch + overshoot for epoch in range(1, (stop or epochs) + 1)]
        for seed, luck in enumerate(LUCK[agent]):
            scores = [x / 100 + luck + lead for x in steps]
            settings = config | {"agent.name": agent, "seed": seed}
            add_run(settings, success_rate=scores, env_steps=steps)

    return add


@pytest.mark.parametrize("epochs", [2, 20])
@pytest.mark.parametrize("is_named", [False, True])
def test_longer_epochs_win_nothing(add_agents, tmp_path, epochs, is_named):
    add_agents("a", cycles=1, epochs=epochs)
    add_agents("b", cycles=15, epochs=epochs, lead=5)
    if is_named:
        add_agents("a", cycles=1, epochs=3)
    row = rows(tmp_path)[1]
    assert (row["verdict"], row["difference"], row["ratio"]) == (None, None, None)
    assert f"env_steps {3750 * epochs:,} and {250 * epochs:,}" in compare(tmp_path).notes[0]


@pytest.mark.parametrize(
    "plan",
    [{"cycles": 2, "overshoot": 400}, {"cycles": 2, "stop": 1}, {"cycles": 1, "epochs": 4}],
)
def test_agents_with_the_same_allowance_of_steps_are_compared(add_agents, tmp_path, plan):
    add_agents("a", cycles=2)
    add_agents("b", lead=50, **plan)
    assert rows(tmp_path, by="agent")[1]["verdict"] == "better"


def test_offline_the_budget_is_the_updates(add_run, tmp_path):
    for cycles, agent in enumerate("ab", start=1):
        plan = {"cycles_per_epoch": cycles, "steps_per_cycle": 0, "updates_per_cycle": 10}
        for seed, luck in enumerate(LUCK[agent]):
            logged = {"success_rate": [5 * cycles + luck], "step": [10 * cycles]}
            log = add_run({"rl": plan, "seed": seed, "epochs": 1}, **logged) / "metrics.jsonl"
            log.write_text(log.read_text().replace('"env_steps": 100, ', ""))
    assert rows(tmp_path)[1]["verdict"] is None
    assert "(step 20 and 10)" in compare(tmp_path).notes[0]


def test_a_sweep_in_progress_is_shown_where_all_runs_have_got(add_curves, tmp_path):
    add_curves("a", [2] * 5)
    add_curves("b", [1] * 5)
    assert [row["mean"] for row in rows(tmp_path)] == pytest.approx([10.2, 10.2])


@pytest.mark.parametrize("lengths", [[4] * 5, [4, 4, 4, 10, 10], [4, 5, 6, 7, 8]])
def test_other_tools_logs_are_cut_at_the_shortest(add_logs, tmp_path, lengths):
    add_logs("a", [10] * 5)
    add_logs("b", lengths)
    a, b = rows(tmp_path, value="score")
    assert (a["mean"], b["mean"], b["verdict"]) == pytest.approx((40.2, 40.2, "undecided"))
    assert compare(tmp_path, value="score").text().startswith("score, at env_steps=400\n")


def test_one_early_crash_does_not_shorten_other_tools_logs(add_logs, tmp_path):
    add_logs("a", [10] * 5, lead=5)
    add_logs("b", [10, 10, 10, 10, 1])
    a, b = rows(tmp_path, value="score")
    assert (a["mean"], b["runs"], b["verdict"]) == pytest.approx((105.2, 4, "worse"))


def test_long_logs_are_cut_exactly_and_not_where_one_diverged(write, tmp_path):
    for name, length in [("a", 300), ("b", 200), ("c", 2)]:
        lines = "".join(f"{step},{step}\n" for step in range(1, length + 1))
        write(f"{name}/progress.csv", f"total_timesteps,score\n{lines}" + "3,nan\n" * (name == "c"))
    assert [row["mean"] for row in rows(tmp_path, value="score")] == [200, 200, None]


def test_a_log_that_reports_rarely_does_not_lose_by_it(add_logs, tmp_path):
    add_logs("a", [10] * 5)
    add_logs("b", [10] * 5, every=5)
    options = {"value": "score", "at": "env_steps=900"}
    row = rows(tmp_path, **options)[1]
    assert (row["verdict"], row["difference"], row["difference_low"]) == (None, None, None)
    assert "compare --at env_steps=500" in compare(tmp_path, **options).notes[0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"reduce": "mean"}, 125.2), ({"reduce": "best"}, 200.2), ({"reach": "score=65"}, 1000)],
)
def test_curves_are_reduced_over_the_steps_that_both_logged(add_logs, tmp_path, options, expected):
    add_logs("a", [20] * 5)
    add_logs("b", [20] * 5, every=5)
    a, b = rows(tmp_path, value="score", **options)[-2:]
    assert (a["mean"], b["mean"], b["verdict"]) == pytest.approx((expected, expected, "undecided"))
    assert "steps that all logged" in compare(tmp_path, value="score", **options).text(width=200)


def test_a_peak_between_the_other_groups_steps_is_no_best(write, tmp_path):
    for seed, luck in enumerate(LUCK["a"]):
        write(f"a_{seed}/progress.csv", f"step,score\n1,9\n2,{luck}\n3,9\n4,0\n")
        write(f"b_{seed}/progress.csv", f"step,score\n2,{luck}\n4,0\n")
    assert rows(tmp_path, value="score", reduce="best")[1]["difference"] == 0


@pytest.mark.parametrize("options", [{"reduce": "mean"}, {"reach": "score=65"}])
def test_curves_that_share_too_few_steps_get_no_verdict(add_logs, tmp_path, options):
    add_logs("a", [35] * 5, every=5)
    add_logs("b", [35] * 5, every=7)
    row = rows(tmp_path, value="score", **options)[-1]
    assert (row["verdict"], row["difference"]) == (None, None)
    assert "share too few" in " ".join(compare(tmp_path, value="score", **options).notes)


@pytest.mark.parametrize("missing", [0, 2])
@pytest.mark.parametrize("highest", [1, 500])
def test_a_copy_of_another_tools_log_counts_once(write, tmp_path, missing, highest):
    for run in range(3):
        draw = random.Random(run).randint
        lines = [f"{step},{draw(0, highest)}\n" for step in range(1, 200)]
        write(f"run{run}/progress.csv", "step,return\n" + "".join(lines[: 199 - missing]))
        write(f"run{run + 3}/progress.csv", "step,return\n" + "".join(lines))
    (row,) = rows(tmp_path, value="return")
    assert (row["runs"], row["left_out"]) == (3, 0)
    assert compare(tmp_path, value="return").text().startswith("return, at the end")


@pytest.mark.parametrize("returns", [[0] * 20, [500] * 20, [9] + [500] * 19])
def test_runs_that_stay_at_one_score_count_apart(write, tmp_path, returns):
    lines = "".join(f"{i},{3 * i},{1 / i},{x}\n" for i, x in enumerate(returns, start=1))
    for run in range(3):
        write(f"run{run}/progress.csv", f"step,episodes,train/learning_rate,return\n{lines}")
    assert rows(tmp_path, value="return")[0]["runs"] == 3


@pytest.mark.parametrize(("jobs", "verdict"), [(1, "worse"), (2, None)])
def test_times_on_a_shared_machine_get_no_verdict(add_run, tmp_path, jobs, verdict):
    for seconds, agent in enumerate("ab", start=1):
        for seed, luck in enumerate(LUCK[agent]):
            logged = {"success_rate": [seconds + luck], "epoch_time": [seconds + luck]}
            add_run({"agent.name": agent, "seed": seed}, {"jobs": jobs}, **logged)
    assert [row["verdict"] for row in rows(tmp_path)] == [None, "better", None, verdict]


def test_epochs_of_other_lengths_are_not_raced(add_run, tmp_path):
    for size, agent in enumerate("ab", start=1):
        for seed, luck in enumerate(LUCK[agent]):
            add_run({"agent.name": agent, "seed": seed}, epoch_time=[size + luck], env_steps=[size])
    assert rows(tmp_path, value="epoch_time")[1]["verdict"] is None


@pytest.fixture
def judged(add_run, write, tmp_path):
    """b has the lower val_loss and copies its training images, and a has the better samples."""
    metrics = {"val_loss": False, "frechet_distance": False, "precision": True}
    info = {"main_metrics": ["val_loss"], "metrics": metrics, "code": {"holdover": "h"}}
    for offset, agent in enumerate("ab"):
        for seed, luck in enumerate(LUCK[agent]):
            run = add_run({"model": agent, "seed": seed}, info, val_loss=[5, 5, 3 - offset + luck])
            results = {"precision": luck, "frechet_distance": 9 * offset + luck}
            results["nearest_train_distance"] = 5 - 4 * offset + luck
            write(run / "evaluations/judge.json", json.dumps(EVAL | {"results": results}))
    return tmp_path


def test_a_judged_sweep_is_decided_by_the_judge(judged):
    found = [(row["value"], row["verdict"]) for row in rows(judged)]
    assert found == [("judge/frechet_distance", None), ("judge/frechet_distance", "worse")]


def test_a_value_without_a_declared_direction_gets_no_verdict(judged):
    name = "judge/nearest_train_distance"
    row = rows(judged, value=name)[1]
    assert (row["difference"], row["verdict"]) == (pytest.approx(-4), None)
    assert row["probability_better"] is None
    assert rows(judged, value=name, higher=name)[1]["verdict"] == "worse"
    with pytest.raises(UserError, match="no run says which way"):
        compare(judged, reach=f"{name}=1")


def test_scores_under_other_overrides_get_no_verdict(judged):
    for job in "56789":
        file = judged / job / "evaluations/judge.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"overrides": ["judge=other"]}))
    assert rows(judged)[1]["verdict"] is None


def test_an_agent_that_stopped_is_scored_on_episodes_that_chose_nothing(add_run):
    logged = {"success_rate": [0.2, 1.0], "test_success_rate": [None, 0.8]}
    run = add_run(info={"stopped": "stop_at"}, **logged)
    score, steps, _ = rows(run, reach="success_rate=0.9")
    assert (score["value"], score["mean"], steps["mean"]) == ("success_rate", 0.8, 200)


@pytest.mark.parametrize(("stop", "reduce"), [(2, "last"), (None, "best")])
def test_episodes_that_chose_get_no_verdict(add_curves, tmp_path, stop, reduce):
    add_curves("a", [3] * 5, config={"early_stop": stop})
    add_curves("b", [3] * 5, lead=5, config={"early_stop": stop})
    assert rows(tmp_path, reduce=reduce)[1]["verdict"] is None
    text = compare(tmp_path, reduce=reduce).text(width=200)
    assert "not held out" in text
    assert "holdover eval SWEEP" in text


def test_after_an_early_stop_the_test_set_leads(add_run):
    info = {"main_metrics": ["val_accuracy", "test_accuracy"]}
    run = add_run({"early_stop": 1}, info, val_accuracy=[0.9, 0.8], test_accuracy=[None, 0.7])
    assert [line for line in compare(run).text().splitlines() if "at the end" in line] == [
        "test_accuracy, at the end",
        "val_accuracy, at the end (it chose the epoch: not held out)",
    ]
