import pytest

from holdover.comparison import compare
from holdover.errors import UserError


def best(path, name, **options):
    result = compare(path, value=name, reduce="best", **options)
    return result.table["mean"][0], any("guessed" in note for note in result.notes)


@pytest.mark.parametrize(
    ("name", "higher", "expected"), [("val_spread", False, 1), ("val_loss_margin", True, 3)]
)
def test_a_declared_direction_beats_the_name(add_run, name, higher, expected):
    run = add_run(info={"metrics": {name: higher}}, **{name: [2, 1, 3]})
    assert best(run, name) == (expected, False)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, 1) for name in ("val_mse", "val_fid", "td_error", "LossV", "eval/RMSE")),
        *((name, 3) for name in ("val_f1", "confidence", "specificity", "distinct_states")),
    ],
)
def test_a_foreign_name_gets_a_stated_guess_that_can_be_overridden(write, name, expected):
    log = write("progress.csv", f"epoch,{name}\n1,2\n2,1\n3,3\n")
    assert best(log, name) == (expected, True)
    assert best(log, name, lower=name) == (1, False)
    assert best(log, name, higher=[name]) == (3, False)


def test_the_direction_turns_a_threshold(write):
    log = write("progress.csv", "epoch,drift\n1,3\n2,1\n")
    row = compare(log, reach="drift=2", lower="drift").table.iloc[-1]
    assert (row["value"], row["mean"]) == ("epoch to drift<=2", 2)


def test_runs_that_disagree_on_a_direction_are_refused(add_run, tmp_path):
    for higher in (True, False):
        add_run(info={"metrics": {"val_gap": higher}}, val_gap=[1, 2])
    with pytest.raises(UserError, match="disagree on which way val_gap is better"):
        best(tmp_path, "val_gap")
    assert best(tmp_path, "val_gap", lower="val_gap") == (1, False)


def test_a_score_of_the_last_checkpoint_has_no_best(add_run):
    run = add_run(val_accuracy=[0.9, 0.5], test_accuracy=[None, 0.4])
    with pytest.raises(UserError, match=r"scored on one checkpoint only.*--checkpoint best"):
        best(run, "test_accuracy")
