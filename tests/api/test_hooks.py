"""Metrics, the choice of the best, early stopping and callbacks, on a task that only counts."""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import holdover

DISTANCE = "metrics.far={_target_:my_tasks.distance,higher_is_better:false}"


@pytest.fixture
def walk(outside):
    return partial(holdover.train, "experiment=walk", config_dir=outside)


def opened(run, checkpoint):
    return holdover.load(run, checkpoint=checkpoint, trust=True)


def place(run):
    return float(run.params["place"]["w"][0])


def test_a_declared_direction_chooses_the_best_and_is_on_record(walk, capsys):
    run = walk("errors=[5,1,4,3,2]")
    assert "val_error 2 (best 1, in epoch 2)" in capsys.readouterr().err
    assert opened(run, "best").epoch == 2
    info = json.loads((run.path / "run.json").read_text())
    assert (info["metrics"], info["main_metrics"]) == (
        {"val_error": False},
        ["val_error", "test_error"],
    )


def test_a_metric_of_ones_own_is_logged_scored_and_can_choose_the_best(walk):
    run = walk(DISTANCE, "metrics.far.power=2", "best_by=val_far")
    assert run.metrics.val_far.tolist() == [4, 1, 0, 1, 4]
    assert opened(run, "best").epoch == 3
    assert opened(run, "best").evaluate() == {"val_error": 3, "test_error": 13, "val_far": 0}


def test_a_value_that_is_logged_anyway_chooses_once_it_is_declared(walk):
    with pytest.raises(holdover.UserError, match=r"metrics\.pace\.higher_is_better"):
        walk("best_by=pace")
    assert opened(walk("best_by=pace", "metrics.pace.higher_is_better=false"), "best").epoch == 1


def test_early_stopping_ends_with_a_test_score_and_is_exact_across_a_resume(
    walk, assert_same_run, cli
):
    settings = ("errors=[5,1,1,3,2,0,0,0]", "early_stop=3")
    whole = walk(*settings, "epochs=8")
    assert whole.metrics.test_error.fillna(0).tolist() == [0, 0, 0, 0, 12]
    parted = holdover.resume(
        walk(*settings, "epochs=8", "early_stop=1"), "early_stop=3", trust=True
    )
    assert parted.metrics.val_error.tolist() == whole.metrics.val_error.tolist()
    assert holdover.resume(whole, trust=True).epoch == 5
    assert "early_stop=null" in cli("resume", whole.path, "epochs=9", "--trust").refusal()

    def interrupt(state, row):
        if row["epoch"] == 3 and not Path("once").exists():
            Path("once").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        walk(*settings, "epochs=8", "run_dir=broken", callbacks=interrupt)
    assert_same_run(holdover.resume("broken", trust=True, callbacks=interrupt).path, whole.path)
    assert holdover.resume(whole, "early_stop=null", trust=True).epoch == 8


def test_any_kept_epoch_opens_by_its_number(walk, cli):
    run = walk("checkpoint.keep=all")
    assert [place(opened(run, epoch)) for epoch in (1, 3, 5)] == [1, 3, 5]
    found = json.loads(cli("eval", run.path, "--checkpoint", 2, "--json", "--trust").out)
    assert (found["epoch"], found["val_error"]) == (2, 4)
    few = walk("checkpoint.keep=1", "errors=[1,2,3,4,5]")
    assert "epochs 1, 5" in cli("inspect", few.path, "--checkpoint", 4, "--trust").refusal()


def test_a_callback_changes_the_state_and_the_row_describes_the_checkpoint(walk, assert_same_run):
    settings = ("callbacks=[{_target_:my_tasks.Rewind,every:2}]", "errors=[5,4,3,2,1,0,9]")
    whole = walk(*settings)
    # After a rewind the place is 0, whose error is the list's last.
    assert whole.metrics.val_error.tolist() == [5, 9, 5, 9, 5]
    assert whole.metrics.seen.tolist() == [0, 1, 2, 3, 4]
    assert (place(opened(whole, 4)), place(whole), whole.trainer.step) == (0, 1, 10)
    assert whole.params["wide"]["w"][0] != 1  # A fresh state is not the run's first again.
    parted = holdover.resume(walk(*settings, "epochs=2"), "epochs=5", trust=True)
    np.testing.assert_array_equal(parted.params["wide"]["w"], whole.params["wide"]["w"])


def test_a_callback_sees_the_scores_of_the_model_that_an_earlier_one_has_left(walk, caplog):
    def rewind(state, row):
        return state.replace(model=jax.tree.map(np.zeros_like, state.model))

    def copy(state, row):
        row["copied"] = row["val_error"]

    settings = ("errors=[5,4,9]", "epochs=1", "metrics.copied.higher_is_better=false")
    log = walk(*settings, "best_by=copied", callbacks=[rewind, copy]).metrics
    assert (log.val_error[0], log.copied[0], caplog.text) == (9, 9, "")
    log = walk(*settings, "best_by=copied", callbacks=[copy, rewind]).metrics
    assert (log.val_error[0], log.copied[0]) == (9, 5)
    assert "copied was logged before" in caplog.text


def test_a_callback_stops_the_run_until_more_epochs_are_asked_for(walk, capsys):
    run = walk("callbacks=[{_target_:my_tasks.stop_after,epoch:2}]", "eval.every=4")
    assert "A callback stopped it: far enough" in capsys.readouterr().err
    assert (run.epoch, run.metrics.test_error.iloc[-1]) == (2, 14)
    assert holdover.resume(run, trust=True).epoch == 2
    assert holdover.resume(run, "epochs=6", trust=True).epoch == 6


def test_callbacks_and_metrics_can_be_objects_that_keep_notes(walk):
    notes = []

    def note(state, row):
        notes.append(row["val_size"])

    objects = {"callbacks": [note], "metrics": {"size": (lambda outputs, _: outputs[0], True)}}
    run = holdover.resume(walk("epochs=2", **objects), "epochs=3", trust=True, **objects)
    assert notes == [1, 2, 3]
    assert "val_size" not in opened(run, "last").evaluate()
    with pytest.raises(holdover.UserError, match="pass it again, as callbacks="):
        holdover.resume(run, "epochs=4", trust=True)


@pytest.mark.parametrize(
    ("callback", "said"),
    [
        (lambda state, row: row.update(val_error=0), "not change its val_error"),
        (lambda state, row: row.update(note="good"), "must be one number"),
        (lambda state, row: state.model, "the state with the same names"),
        (lambda state, row: state.replace(trainer={"step": np.zeros(3)}), "must keep its shape"),
        (lambda state, row: 1 / 0, r"ZeroDivisionError.*test_hooks\.py"),
    ],
)
def test_a_faulty_callback_costs_one_line(callback, said, walk):
    with pytest.raises(holdover.RunError, match=said):
        walk(callbacks=callback)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("callbacks=[{_target_:my_tasks.stop_after}]", "function of (state, row)"),
        ("callbacks=[{every:2}]", "_target_"),
        ("metrics.far._target_=my_tasks.distance", "metrics.far.higher_is_better is missing"),
        ("metrics.error={_target_:my_tasks.distance,higher_is_better:true}", "rename yours"),
        ("best_by=test_error", "a test set chooses nothing"),
        ("best_by=val_eror", "did you mean val_error?"),
        ("checkpoint.keep=0", "all or a whole number"),
        ("init_checkpoint=best", "no effect"),
        ("task._target_=my_tasks.Walk", "TaskSpec"),
        ("widht=3", "did you mean width?"),
    ],
)
def test_a_mistake_is_refused_before_a_run_exists(mistake, said, outside, cli):
    assert said in cli("train", "-cd", outside, "experiment=walk", mistake).refusal()
    assert not Path("runs").exists()


def test_a_bare_task_needs_trust_and_gets_bench(walk, outside, cli, monkeypatch):
    assert "--trust" in cli("inspect", walk("epochs=1").path).refusal()
    monkeypatch.setattr("holdover.api.bench.measure", lambda work, **_: work)
    work, _ = holdover.api.bench.bench(["experiment=walk"], outside)
    assert work.step(*work.arguments)[0].trainer["step"] == 1


def test_a_task_can_be_an_object(outside, monkeypatch):
    monkeypatch.syspath_prepend(outside)
    from my_tasks import WALK

    run = holdover.train("epochs=2", "width=3", task=WALK)
    assert holdover.load(run).params["wide"]["w"].tolist() == [2, 2, 2]
    for use in holdover.load(run).evaluate, partial(holdover.resume, run):
        with pytest.raises(holdover.UserError, match="pass it again, as task="):
            use()
    assert holdover.resume(run, "epochs=3", task=WALK).epoch == 3
