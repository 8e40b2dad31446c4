"""Counters that restart, and logs that report more or less often, in every format."""

import numpy as np
import pytest
from tensorboardX import SummaryWriter

from holdover.comparison import compare
from holdover.comparison.readers.discovery import read_runs

# Three calls of learn(), each of 300 steps and 30 seconds: (steps, seconds, return).
CALLS = [(100 * (row % 3 + 1), 10 * (row % 3 + 1), row + 1) for row in range(9)]
SB3 = "time/total_timesteps,time/time_elapsed,rollout/ep_rew_mean"


def lines(header, rows):
    return "".join(f"{line}\n" for line in [header, *(",".join(map(str, row)) for row in rows)])


def means(path, **options):
    return list(compare(path, **options).table["mean"])


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("progress.csv", SB3),
        ("progress.csv", "misc/total_timesteps,misc/time_elapsed,eprewmean"),
        ("progress.txt", "TotalEnvInteracts,Time,AverageTestEpRet"),
        ("metrics.csv", "step,time,return"),
    ],
)
def test_the_parts_of_a_restarted_log_are_added_up(write, name, header):
    log, steps = write(name, lines(header, CALLS)), "step" if "step," in header else "env_steps"
    assert means(log, value=["total_time", steps], reach="return=7") == [90, 900, 700, 70]
    assert "The counters restarted" in compare(log).text()


def test_a_clock_that_restarts_alone(write):
    rows = [(100 * score, seconds, score) for _, seconds, score in CALLS]
    log = write("progress.csv", lines(SB3, rows))
    assert means(log, value=["total_time", "env_steps"], reach="return=7") == [90, 900, 700, 70]


def test_calls_that_log_one_row_each(write):
    log = write("progress.csv", lines(SB3, [(100, 10, 1), (100, 11, 2), (100, 9, 3)]))
    assert means(log, value=["total_time", "env_steps"]) == [30, 300]


def test_keras_fitted_twice(write):
    log = write("history.csv", lines("epoch,loss", [(0, 9), (1, 8), (2, 7), (0, 6), (1, 5)]))
    assert read_runs([log])[0].values("epoch") == [1, 2, 3, 4, 5]


def test_ultralytics_resumed_with_a_new_clock(write):
    rows = [(1, 10, 0.1), (2, 20, 0.2), (3, 10, 0.3), (4, 20, 0.4)]
    log = write("results.csv", lines("epoch,time,metrics/mAP50(B)", rows))
    assert means(log, value=["total_time", "epoch_time"]) == [40, 10]


def test_a_monitor_that_was_appended_to(write):
    log = write("monitor.csv", lines("r,l,t", [(r, 100, t) for _, t, r in CALLS]))
    assert means(log, value=["total_time", "env_steps"], reach="r=7") == [90, 900, 700, 70]


def test_evaluations_of_several_calls(tmp_path):
    steps, _, returns = np.transpose(CALLS)
    np.savez(tmp_path / "evaluations.npz", timesteps=steps, results=returns[:, None])
    assert means(tmp_path, reach="return=7") == [9, 700]


def test_event_files_of_several_calls(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        for steps, _, score in CALLS:
            writer.add_scalar("rollout/ep_rew_mean", score, steps, walltime=4e9 + 10 * score)
    assert means(tmp_path, value="env_steps", reach="return=7")[:2] == [900, 700]
    assert "The counters restarted" in compare(tmp_path).text()


def test_holdovers_own_logs_joined_by_hand(add_run):
    log = add_run(success_rate=[0.1, 0.2, 0.3]) / "metrics.jsonl"
    log.write_text(log.read_text() * 2)
    assert means(log, value=["total_time", "env_steps", "epoch"]) == [60, 600, 6]


def test_rows_after_a_checkpoint_are_replaced_by_the_resumed_ones(write):
    rows = [(100 * n, 10 * n, n) for n in range(1, 7)] + [(500, 10, 50), (600, 20, 60)]
    (run,) = read_runs([write("progress.csv", lines(SB3, rows))])
    assert run.values("return") == [1, 2, 3, 4, 50, 60]
    assert (run.values("env_steps")[-1], run.values("total_time")[-1]) == (600, 60)


def test_a_log_sorted_newest_first_has_not_restarted(write):
    log = write("progress.csv", lines(SB3, CALLS[2::-1]))
    assert means(log, value=["return", "env_steps"]) == [3, 300]


@pytest.mark.parametrize("marks", [[500, 1000], [70, 100, 900]])
def test_how_often_a_log_reports_does_not_change_its_speed(write, tmp_path, marks):
    write("dense/progress.csv", lines(SB3, [(n, n / 10, 1) for n in range(50, 1001, 50)]))
    write("slow/progress.csv", lines(SB3, [(n, n / 5, 1) for n in marks]))
    write("sparse/progress.csv", lines(SB3, [(n, n / 10, 1) for n in marks]))
    assert list(compare(tmp_path, value="epoch_time").table.ratio) == pytest.approx([1, 2, 1])


def test_a_log_without_epochs_is_timed_over_the_epoch_of_a_run_beside_it(add_run, write, tmp_path):
    add_run(epoch_time=[10, 10])
    write("other/progress.csv", lines(SB3, [(500, 50, 1), (1000, 100, 1)]))
    assert means(tmp_path, value="epoch_time") == [10, 10]


def test_a_log_sorted_by_a_value_has_not_restarted(write):
    log = write("history.csv", lines("epoch,loss", [(2, 1), (0, 2), (3, 3), (1, 4)]))
    assert read_runs([log])[0].values("loss") == [2, 4, 1, 3]


def test_the_later_attempt_alone(write):
    log = write("progress.csv", lines(SB3, CALLS))
    assert means(log, value=["total_time", "env_steps", "return"], restart="replace") == [
        30,
        300,
        9,
    ]


def test_a_clock_that_runs_on_through_a_restart(write):
    log = write("progress.csv", lines(SB3, [(steps, 10 * n, n) for steps, _, n in CALLS]))
    assert means(log, value=["total_time", "env_steps"]) == [90, 900]
