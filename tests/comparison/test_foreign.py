import json

import pandas as pd
import pytest

from holdover.comparison import compare
from holdover.comparison.readers.discovery import read_runs
from holdover.errors import UserError

SPINUP = "Epoch\tAverageEpRet\tTotalEnvInteracts\tTime\n"
SB3 = """\
time/total_timesteps,time/time_elapsed,rollout/ep_rew_mean,eval/mean_reward
100,4,-9,
150,,,-7
200,10,-8,
"""


def read(path):
    (run,) = read_runs([path])
    return run


def monitor(start, *episodes):
    note = json.dumps({"t_start": start, "env_id": "Pendulum-v1"})
    return "\n".join([f"#{note}", "r,l,t,is_success", *episodes, ""])


def test_the_nine_drlib_runs(real_data):
    comparison = compare(real_data("logs") / "spinup", value="epoch_time")
    found = {
        row.group.split("_")[3]: (row.runs, round(row.mean, 1))
        for row in comparison.table.itertuples()
    }
    assert found == {"DDPGTorch": (3, 29.6), "TD3Torch": (3, 36.2), "SACTorch": (3, 42.7)}
    assert "includes evaluation" in comparison.text()


def test_a_real_monitor_file(real_data):
    path = real_data("logs") / "sb3" / "0.monitor.csv"
    episodes, run = pd.read_csv(path, skiprows=1), read(path)
    assert run.values("return")[-1] == pytest.approx(episodes["r"].tail(100).mean())
    assert run.values("success_rate")[0] == pytest.approx(episodes["is_success"].head(100).mean())
    assert run.values("env_steps")[-1] == episodes["l"].sum()


@pytest.mark.parametrize("first", [0, 1])
def test_epoch_time_spans_a_missing_row(write, first):
    rows = f"{first}\t-9\t100\t2\n{first + 2}\t-7\t300\t8\n"
    run = read(write("progress.txt", SPINUP + rows))
    assert run.values("epoch") == [1, 3]
    assert run.values("epoch_time") == [2, 3]
    assert "training episodes" in run.caveats["return"]


def test_a_row_torn_inside_its_last_number_is_passed_over(write, caplog):
    run = read(write("progress.txt", SPINUP + "0\t-9\t100\t60.5\n1\t-8\t200\t12"))
    assert run.values("epoch_time") == [60.5]
    assert "torn" in caplog.text


def test_stable_baselines_progress_wins_over_its_monitors(write, tmp_path):
    write("progress.csv", SB3)
    write("0.monitor.csv", monitor(0, "-1,50,1,True"))
    run = read(tmp_path)
    assert run.values("epoch_time") == [4, 6]
    reached = compare(tmp_path, reach="return=-7").table
    assert list(reached["mean"]) == [-7, 5, 150, 7]


def test_a_row_of_units_and_a_column_of_notes_are_passed_over(write):
    text = "Epoch,Ret,Steps,Note\n,points,count,\n0,-4.5,2500,slow\n1,0.25,1.25E+06,\n"
    run = read(write("progress.csv", text))
    assert (run.values("Ret"), run.values("env_steps")) == ([-4.5, 0.25], [2500, 1250000])
    assert run.values("epoch") == [1, 2]


def test_a_table_that_is_no_log_is_refused(write):
    with pytest.raises(UserError, match="no header with a known column"):
        read(write("progress.csv", "name,age\nAda,36\n"))


def test_baselines_progress(write):
    her = read(write("her/progress.csv", "epoch,test/success_rate,train/success_rate\n0,0.5,0.1\n"))
    assert (her.values("epoch"), her.values("success_rate")) == ([1], [0.5])
    ppo = "eprewmean,misc/time_elapsed,misc/total_timesteps\nnan,3,64\n21.5,5,128\n"
    assert list(compare(write("ppo/progress.csv", ppo)).table["mean"]) == [21.5, 2.5]


def test_the_monitors_of_one_run_are_merged_by_time(write, tmp_path):
    write("0.monitor.csv", monitor(100.0, "-1,10,1,True", "-3,10,5,False"))
    resaved = '"#{""t_start"": 102.0"; ""env_id"": ""Pendulum-v1""}\nr;l;t;is_success\n'
    write("1.monitor.csv", resaved + "-2;20;1,5;TRUE\n")
    run = read(tmp_path)
    assert run.values("total_time") == [1, 3.5, 5]
    assert run.values("env_steps") == [10, 30, 40]
    assert (run.values("return"), run.values("success_rate")) == ([-2], [2 / 3])


def test_folders_name_runs_that_have_no_config(write, tmp_path):
    for folder in ("ppo/Hopper-v4_1", "ppo/Hopper-v4_2", "sac/Hopper-v4_1"):
        write(f"zoo/{folder}/progress.csv", SB3)
    for folder in ("lr0.1", "lr0.01", "lr1e-3/seed0", "lr1e-3/seed1"):
        write(f"rates/{folder}/progress.csv", SB3)
    zoo, rates = (compare(tmp_path / name, value="return") for name in ("zoo", "rates"))
    assert zoo.table[["group", "runs"]].to_numpy().tolist() == [
        ["ppo/Hopper-v4", 2],
        ["sac/Hopper-v4", 1],
    ]
    assert sorted(rates.table["group"]) == ["lr0.01", "lr0.1", "lr1e-3"]
    assert "count as seeds" in zoo.text()


def test_a_config_splits_groups_and_shows_an_unfinished_run(write, add_run, tmp_path):
    for seed, (gamma, epochs) in enumerate([(0.9, 2), (0.9, 1), (0.99, 2)]):
        config = {"exp_name": "td3", "seed": seed, "gamma": gamma, "epochs": 2}
        config |= {"env_fn": f"<function <lambda> at 0x7f{seed}>", "logger_kwargs": {"a": seed}}
        write(f"old/s{seed}/config.json", json.dumps(config))
        rows = "".join(f"{n}\t-9\t{n}00\t{n}\n" for n in range(1, epochs + 1))
        write(f"old/s{seed}/progress.txt", SPINUP + rows)
    add_run(**{"return": [-1]})
    assert compare(tmp_path, value="return").table[
        ["group", "runs", "unfinished"]
    ].to_numpy().tolist() == [
        ["experiment=fetch_reach", 1, 0],
        ["td3 gamma=0.9", 2, 1],
        ["td3 gamma=0.99", 1, 0],
    ]
