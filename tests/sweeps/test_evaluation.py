import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import holdover
from holdover.errors import RunError, UserError
from holdover.runs.folder import RunFolder
from holdover.sweeps.driver import start_sweep
from holdover.sweeps.evaluation import default_name, evaluate_sweep, pool
from holdover.tasks.evaluation import Outcomes


@pytest.fixture(scope="module")
def trained(own, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained")
    return start_sweep(["experiment=toy", "seed=0,1", f"run_dir={path}"], own).path


@pytest.fixture
def sweep(trained):
    return Path(shutil.copytree(trained, "s"))


def test_every_run_is_scored_under_a_name_that_compare_offers(cli, sweep):
    outcome = cli("eval", sweep, "bonus=10", "--trust")
    assert outcome.code == 0
    assert "holdover compare s --value bonus-10/score" in outcome.err
    scores = [RunFolder.open(sweep / job).rows()[-1]["score"] + 10 for job in "01"]
    assert json.loads((sweep / "1/evaluations/bonus-10.json").read_text()) == {
        "overrides": ["bonus=10"],
        "checkpoint": "last",
        "epoch": 2,
        "results": pytest.approx({"score": scores[1], "cost": -scores[1]}),
    }
    table = holdover.compare(sweep, value="bonus-10/score").table
    assert table["mean"].tolist() == pytest.approx([sum(scores) / 2])


def test_a_name_keeps_its_meaning(sweep):
    evaluate_sweep(sweep, ["bonus=1"], name="easy", trust=True)
    evaluate_sweep(sweep, ["bonus=1"], name="easy", trust=True)
    with pytest.raises(UserError, match="scored in another way"):
        evaluate_sweep(sweep, ["bonus=2"], name="easy", trust=True)


def test_two_commands_at_once_do_not_mix_under_one_name(sweep):
    with ThreadPoolExecutor() as threads:
        both = [
            threads.submit(evaluate_sweep, sweep, [f"bonus={n}"], name="x", trust=True)
            for n in "12"
        ]
    assert sorted(type(each.exception()).__name__ for each in both) == ["NoneType", "UserError"]
    first, second = (json.loads(file.read_text()) for file in sweep.glob("*/evaluations/x.json"))
    assert first["overrides"] == second["overrides"]


def test_the_folds_that_finished_are_not_pooled_without_the_others(caplog):
    folds = [(1, Outcomes(split="test", names=[str(k)], folds=[k])) for k in range(2)]
    assert pool(folds, 3, "", Path(), "last") is None
    assert "not all have finished" in caplog.text


def test_a_damaged_run_costs_only_its_own_scores(sweep):
    for file in (sweep / "0/checkpoints").glob("*/SHA256SUMS"):
        file.write_text("")
    with pytest.raises(RunError, match="1 of 2 runs could not be scored"):
        evaluate_sweep(sweep, trust=True)
    assert [file.parts[1] for file in sweep.glob("*/evaluations/eval.json")] == ["1"]


def test_an_unstarted_job_is_mentioned(sweep, caplog):
    shutil.rmtree(sweep / "1")
    assert list(evaluate_sweep(sweep, trust=True)) == ["0"]
    assert "1 of 2 jobs have no checkpoint" in caplog.text


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "add --trust"),
        ({"trust": True, "name": "../x"}, "--name"),
        ({"trust": True, "overrides": ["x=1"]}, "eval cannot change x"),
    ],
)
def test_a_mistake_costs_one_line_and_stores_nothing(sweep, options, named):
    with pytest.raises(UserError, match=named):
        evaluate_sweep(sweep, **options)
    assert list(sweep.glob("*/evaluations")) == []


@pytest.mark.parametrize(
    ("overrides", "checkpoint", "name"),
    [
        ([], "last", "eval"),
        (["+env.kwargs.g=12.5", "device=cpu"], "last", "g-12.5"),
        (["judge=../runs/a b"], "best", "checkpoint-best_judge-.._runs_a_b"),
    ],
)
def test_a_name_follows_from_the_overrides(overrides, checkpoint, name):
    assert default_name(overrides, checkpoint) == name
