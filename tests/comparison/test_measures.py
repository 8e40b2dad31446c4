import json
import math

import pytest

import holdover
from holdover.comparison import compare
from holdover.errors import UserError


def means(path, **options):
    table = compare(path, **options).table
    return dict(zip(table["value"], table["mean"], strict=True))


def test_times_are_averaged_and_other_values_taken_at_the_end(add_run):
    run = add_run(success_rate=[0.9, 0.6, None], epoch_time=[1, 2, 6], val_loss=[3, 1, 2])
    assert means(run) == {"success_rate": 0.6, "epoch_time": 3}
    assert means(run, value="total_time") == {"total_time": 30}
    both = ["success_rate", "val_loss"]
    assert means(run, value=both, reduce="best") == {"success_rate": 0.9, "val_loss": 1}
    assert means(run, value=both, reduce="mean") == {"success_rate": 0.75, "val_loss": 2}


def test_the_main_metric_is_the_first_that_is_logged(add_run):
    assert means(add_run(**{"return": [-9, -4]})) == {"return": -4}


def test_runs_are_pooled_with_an_interval(add_run, tmp_path):
    for seed, score in enumerate([1, 2, 3]):
        add_run({"seed": seed}, success_rate=[score])
    row = compare(tmp_path).table.iloc[0]
    margin = 4.302653 / math.sqrt(3)  # t with 2 degrees of freedom
    assert list(row[["runs", "mean", "low", "high"]]) == pytest.approx(
        [3, 2, 2 - margin, 2 + margin]
    )
    add_run({"seed": 3}, success_rate=[100])
    assert means(tmp_path, iqm=True) == {"success_rate": 2.5}


def test_reach_counts_only_the_runs_that_got_there(add_run, tmp_path):
    for seed, curve in enumerate([[0.9, 0.1, 1.0], [0.1, None, 0.95], [0.1, 0.2, 0.3]]):
        add_run({"seed": seed}, success_rate=curve, val_loss=[3, 2, 1])
    table = compare(tmp_path, reach="success_rate=0.9").table.set_index("value")
    columns = ["mean", "runs", "left_out"]
    assert list(table.loc["env_steps to success_rate>=0.9", columns]) == [200, 2, 1]
    assert list(table.loc["time to success_rate>=0.9", columns]) == [20, 2, 1]
    assert means(tmp_path, reach="val_loss=2")["env_steps to val_loss<=2"] == 200
    assert table.loc["env_steps to success_rate>=0.9", ["low", "high"]].isna().all()
    assert "0 of 3" in compare(tmp_path, reach="success_rate=2").text()


def test_a_diverged_run_is_left_out_with_a_warning(add_run, tmp_path, caplog):
    add_run(val_loss=[1.0, 0.5])
    add_run({"seed": 1}, val_loss=[0.1, math.nan])
    row = compare(tmp_path, value="val_loss").table.iloc[0]
    assert list(row[["mean", "runs", "left_out"]]) == [0.5, 1, 1]
    assert "val_loss=nan" in caplog.text


@pytest.mark.parametrize(("base", "other"), [(0, 1), (-1, 1), (-199, -99)])
def test_no_ratio_to_zero_or_with_a_negative_score(add_run, tmp_path, base, other):
    add_run(success_rate=[base])
    add_run({"epochs": 1}, success_rate=[other])
    assert math.isnan(compare(tmp_path).table["ratio"][1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": "sucess"}, "choose from env_steps, epoch, success_rate, total_time"),
        ({"reach": "sucess=1"}, "no run logs sucess"),
        ({"reach": "success_rate"}, "write NAME=VALUE"),
        ({"reach": "success_rate=high"}, "write NAME=VALUE"),
        ({"reduce": "median"}, "choose from last, best, mean"),
    ],
)
def test_mistakes_say_what_to_do(add_run, options, message):
    with pytest.raises(UserError, match=message):
        compare(add_run(), **options)


def test_time_to_a_threshold_charges_no_job_for_compiling(add_run, tmp_path):
    for compiled in (9, 0):
        times = {"epoch_time": [2, 2], "eval_time": [1, 1], "compile_time": [compiled, 0]}
        add_run(
            {"seed": compiled},
            success_rate=[0, 1],
            total_time=[3 + compiled, 6 + compiled],
            **times,
        )
    row = holdover.compare(tmp_path, reach="success_rate=1").table.iloc[-1]
    assert (row["value"], row["runs"], row["mean"]) == ("time to success_rate>=1", 2, 6)


def test_a_job_that_failed_before_its_first_line_still_counts(add_run, tmp_path):
    for rate in (1, 0.1):
        add_run({"schedule.base_lr": rate}, {"status": "failed"}, success_rate=[])
    add_run({"schedule.base_lr": 0.1, "seed": 1})
    result = holdover.compare(tmp_path)
    columns = ["runs", "left_out", "unfinished"]
    assert result.table[columns].to_numpy().tolist() == [[0, 1, 1], [1, 1, 1]]
    assert "0 of 1" in result.text()
    assert result.plot().axes


def test_folds_are_compared_on_their_test_sets(add_run, tmp_path):
    info = {"main_metrics": ["val_accuracy", "test_accuracy"]}
    for fold in range(2):
        add_run({"data.fold": fold}, info, val_accuracy=[1], test_accuracy=[0.5 * fold])
    first = holdover.compare(tmp_path).table.iloc[0]
    assert (first["value"], first["mean"]) == ("test_accuracy", 0.25)


def test_a_run_that_was_resumed_elsewhere_is_not_pooled(add_run, tmp_path):
    here = json.loads((add_run() / "run.json").read_text())
    add_run({"seed": 1}, {"resumed_on": [here | {"jobs": 2}]})
    add_run({"seed": 2}, {"resumed_on": [here | {"device": "gpu"}]})
    table = holdover.compare(tmp_path).table
    assert dict(zip(table.group, table.runs, strict=True)) == {
        "device=cpu": 2,
        "device=cpu then gpu": 1,
    }
