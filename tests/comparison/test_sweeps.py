"""What a sweep's folder adds: its plan, its decision, and the scores that `eval` stored."""

import json
import math

import pytest
from scipy import stats

from holdover.comparison import compare
from holdover.errors import UserError
from holdover.sweeps.until_decided import standing

BASE = [1.0, 2.0, 3.0, 4.0, 5.0]


@pytest.fixture
def plan(write, tmp_path):
    def add(*unstarted, **more):
        runs = [run.parent.relative_to(tmp_path) for run in tmp_path.rglob("run.json")]
        jobs = [{"folder": str(folder)} for folder in (*runs, *unstarted)]
        write("sweep.json", json.dumps({"jobs": jobs, **more}))

    return add


def store(run, name, checkpoint="last", epoch=3, overrides=(), **results):
    stored = {"overrides": overrides, "checkpoint": checkpoint, "epoch": epoch, "results": results}
    (run / "evaluations").mkdir(exist_ok=True)
    (run / "evaluations" / f"{name}.json").write_text(json.dumps(stored))


def test_every_job_that_is_left_out_is_named(add_run, plan, tmp_path, caplog):
    add_run()
    (add_run({"seed": 1}) / "run.json").write_text("{")
    (add_run({"seed": 2}) / "run.json").unlink()
    plan("7")
    assert list(compare(tmp_path).table.runs) == [1]
    for job in "127":
        assert str(tmp_path / job) in caplog.text


def test_what_a_worker_has_printed_beside_a_run_is_no_log(add_run, tmp_path):
    printed = "epoch {}/5  return 145.8  actor_loss -0.0008  critic_loss 0.2  0.6 s  ETA 2.6 s\n"
    add_run().with_suffix(".log").write_text("Training\n" + "".join(map(printed.format, "123")))
    assert list(compare(tmp_path).table.runs) == [1]


def test_a_sweep_of_which_nothing_has_started(plan, tmp_path):
    plan("0")
    with pytest.raises(UserError, match="no job of the sweep has started"):
        compare(tmp_path)


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([0, 9, 4], ["worse", None, "worse"]),
        ([0, 9, 6], ["worse", None, "undecided"]),
        ([0, 1, 3], ["undecided", "undecided", None]),
    ],
)
def test_a_sweep_that_decided_by_itself_gets_its_own_verdicts(
    add_group, plan, tmp_path, gaps, expected
):
    # A gap of 3 would be a verdict after one look, but not at this sweep's level.
    wider = [2 * score - 3 for score in BASE]  # It has the same mean.
    assert 0.01 < stats.ttest_rel([score + 3 for score in wider], BASE).pvalue < 0.02
    groups = zip([BASE, BASE, wider], gaps, strict=True)
    scores = [[score + gap for score in runs] for runs, gap in groups]
    for name, runs in zip("abc", scores, strict=True):
        add_group(name, runs, seeds=range(5))
    plan(decision={"metric": "success_rate", "level": 0.01})
    verdicts = [row["verdict"] for row in json.loads(compare(tmp_path).text("json"))]
    assert verdicts == expected
    its_own = standing(scores, 0.01, higher_is_better=True)
    assert its_own.leader == verdicts.index(None)
    assert its_own.beaten == [i for i, verdict in enumerate(verdicts) if verdict == "worse"]


def test_a_choice_that_mostly_diverged_neither_leads_nor_wins(add_group, plan, tmp_path):
    add_group("a", [score + 20 for score in BASE] + [math.nan] * 5)
    add_group("b", BASE)
    plan(decision={"metric": "success_rate", "level": 0.01})
    assert compare(tmp_path).table.verdict.fillna("").tolist() == ["undecided", ""]


def test_the_fresh_seeds_of_a_search_stand_apart_from_its_winner(add_run, plan, tmp_path):
    add_run(success_rate=[0.9])
    (tmp_path / "best").mkdir()
    add_run({"seed": 1}, success_rate=[0.5]).rename(tmp_path / "best" / "0")
    plan(search={"trials": [{"folder": "0"}]})
    table = compare(tmp_path).table
    assert list(table["mean"]) == [0.9, 0.5]
    assert table.group[1].endswith("(fresh seeds)")


def test_a_grid_may_call_a_folder_best(add_run, plan, tmp_path):
    for name in ("best", "last"):
        add_run({"init_checkpoint": name}).rename(tmp_path / name)
    plan()
    assert list(compare(tmp_path).table.group) == ["init_checkpoint=best", "init_checkpoint=last"]


def test_stored_scores_are_values_with_the_direction_of_their_metric(add_run, tmp_path):
    for seed, score in enumerate([2.0, 4.0]):
        run = add_run({"seed": seed}, {"metrics": {"val_spread": False}})
        store(run, "g-12", overrides=["env.kwargs.g=12"], spread=score)
    result = compare(tmp_path, value="g-12/spread")
    assert list(result.table["mean"]) == [3]
    assert "(lower is better)" in result.text()
    assert result.notes == ["g-12/spread was scored on checkpoint last with env.kwargs.g=12."]


def test_the_best_checkpoints_stored_score_is_the_best(add_run):
    run = add_run()
    store(run, "eval", accuracy=0.4)
    store(run, "checkpoint-best", "best", epoch=1, accuracy=0.8)
    assert list(compare(run, value="checkpoint-best/accuracy", reduce="best").table["mean"]) == [
        0.8
    ]
    with pytest.raises(UserError, match="has no best"):
        compare(run, value="eval/accuracy", reduce="best")


def test_a_damaged_evaluation_costs_a_warning(add_run, write, caplog):
    run = add_run()
    write("0/evaluations/eval.json", '{"results": 3}')
    assert list(compare(run).table["mean"]) == [0.9]
    assert "eval.json cannot be read" in caplog.text


def test_a_sweep_that_decided_within_each_task_has_a_leader_in_each(add_group, plan, tmp_path):
    for env, leader in [("Ant", "b"), ("Hop", "a")]:
        for name in "ab":
            add_group(name, [score + 9 * (name == leader) for score in BASE], {"env.id": env})
    plan(decision={"metric": "success_rate", "level": 0.01, "per": ["env.id"]})
    table = compare(tmp_path).table[["per", "verdict"]].fillna("")
    assert list(table.per + " " + table.verdict) == ["Ant worse", "Ant ", "Hop ", "Hop worse"]
