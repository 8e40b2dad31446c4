"""The folders of CleanRL, Lightning, Keras, Ultralytics and Stable-Baselines3's evaluations."""

import sys

import numpy as np
import pytest
from tensorboardX import SummaryWriter

from holdover.comparison import compare
from holdover.errors import UserError


def summary(path, **options):
    table = compare(path, **options).table
    return [(r.group, r.value, r.runs, pytest.approx(r.mean)) for r in table.itertuples()]


def cleanrl(root, env, name, seed, returns, gamma=0.99):
    config = {"exp_name": name, "seed": seed, "env_id": env, "gamma": gamma, "track": seed == 1}
    with SummaryWriter(str(root / f"{env}__{name}__{seed}__17000000{len(returns)}")) as writer:
        rows = "\n".join(f"|{key}|{value}|" for key, value in config.items())
        writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{rows}")
        for episode, score in enumerate(returns, start=1):
            writer.add_scalar("charts/episodic_return", score, 10 * episode)


def test_cleanrl_runs_are_grouped_by_their_hyperparameters(tmp_path):
    for env in ("Ant-v4", "Hopper-v4"):
        cleanrl(tmp_path, env, "sac", 1, range(1, 151))
        cleanrl(tmp_path, env, "sac", 2, range(3, 153))
        cleanrl(tmp_path, env, "sac", 3, [7, 9], gamma=0.9)
    # The mean of 51 to 150 is 100.5.
    each_task = [("sac gamma=0.99", "return", 2, 101.5), ("sac gamma=0.9", "return", 1, 8)]
    assert summary(tmp_path, per="env.id", value="return") == each_task * 2


def test_episodes_that_end_at_one_step_all_count(tmp_path):
    with SummaryWriter(str(tmp_path / "ppo")) as writer:
        for step, score in [(8, 1), (8, 2), (16, 3), (16, 10)]:
            writer.add_scalar("charts/episodic_return", score, step)
    assert summary(tmp_path, value=["return", "env_steps"]) == [
        ("ppo", "return", 1, 4),
        ("ppo", "env_steps", 1, 16),
    ]


def test_event_files_name_the_extra_that_they_need(tmp_path, monkeypatch):
    cleanrl(tmp_path, "Ant-v4", "sac", 1, [5])
    monkeypatch.setitem(sys.modules, "tensorboard.util.tensor_util", None)
    with pytest.raises(UserError, match=r"pip install 'holdover\[tensorboard\]'"):
        compare(tmp_path)


def test_the_two_event_folders_of_keras_are_one_run(tmp_path):
    for part, losses in [("train", [3, 1]), ("validation", [4, 2])]:
        with SummaryWriter(str(tmp_path / "cnn" / part)) as writer:
            for epoch, loss in enumerate(losses):
                writer.add_scalar("epoch_loss", loss, epoch)
    found = summary(tmp_path, value=["train_loss", "val_loss", "epoch"])
    assert found == [("cnn", "train_loss", 1, 1), ("cnn", "val_loss", 1, 2), ("cnn", "epoch", 1, 2)]


def test_lightning(write, tmp_path):
    for version, (lr, score) in enumerate([(0.1, 0.5), (0.1, 0.7), (0.01, 0.9)]):
        folder = f"lightning_logs/version_{version}"
        write(f"{folder}/hparams.yaml", f"lr: {lr}\nact: !!python/name:torch.nn.ReLU ''\n")
        rows = f"0,49,2.0,,\n0,99,,0.95,\n1,149,1.0,,\n1,199,,{score},\n2,200,,,0.4\n"
        write(f"{folder}/metrics.csv", "epoch,step,train_loss,val_acc,test_acc\n" + rows)
    assert summary(tmp_path) == [
        ("lightning_logs lr=0.1", "val_accuracy", 2, 0.6),
        ("lightning_logs lr=0.01", "val_accuracy", 1, 0.9),
    ]
    with pytest.raises(UserError, match="test_acc was scored on one checkpoint only"):
        compare(tmp_path, value="test_acc", reduce="best")


def test_keras_logs_of_any_name(write, tmp_path):
    for name, score in [("cnn_1.csv", 0.5), ("cnn_2.csv", 0.7), ("mlp.log", 0.2)]:
        write(name, f"epoch,accuracy,loss,val_accuracy,val_loss\n0,0,9,0,9\n1,1,1,{score},2\n")
    write("server.log", "started\n")
    assert summary(tmp_path) == [("cnn", "val_accuracy", 2, 0.6), ("mlp", "val_accuracy", 1, 0.2)]


def test_folders_that_are_named_by_their_time_are_seeds(write, tmp_path):
    for name in "adam/20240110-103000", "adam/20240111-090000", "sgd/20240110-110000":
        write(f"{name}/training.log", "epoch,val_loss\n0,2\n1,1\n")
    table = compare(tmp_path, value="val_loss").table
    assert dict(zip(table.group, table.runs, strict=True)) == {"adam": 2, "sgd": 1}


def test_ultralytics(write, tmp_path):
    for seed, (name, score) in enumerate([("train", 0.5), ("train2", 0.7)]):
        write(
            f"detect/{name}/args.yaml", f"epochs: 2\nname: {name}\nseed: {seed}\nsave_dir: {name}"
        )
        header = "      epoch,  time,  train/box_loss,  metrics/mAP50(B),  metrics/mAP50-95(B)\n"
        write(f"detect/{name}/results.csv", f"{header} 1, 10, 2, 0.1, 0\n 2, 30, 1, {score}, 0.3\n")
    assert summary(tmp_path) == [("train", "val_map50", 2, 0.6), ("train", "epoch_time", 2, 15)]


def test_evaluations_beside_a_monitor_give_the_test_return(write, tmp_path):
    write("sac/0.monitor.csv", "r,l,t\n-50,100,1\n-30,100,2\n")
    arrays = {"timesteps": [100, 200], "results": [[1, 3], [5, 9]], "successes": [[0, 0], [0, 1]]}
    np.savez(tmp_path / "sac" / "evaluations.npz", **arrays)
    found = summary(tmp_path, value=["return", "success_rate", "train_return"])
    assert [mean for *_, mean in found] == [7, 0.5, -40]


def test_pickled_evaluations_are_refused(tmp_path):
    ragged = np.array([[1], [2, 3]], dtype=object)
    np.savez(tmp_path / "evaluations.npz", timesteps=[1, 2], results=ragged)
    with pytest.raises(UserError, match="cannot be read as Stable-Baselines3's"):
        compare(tmp_path)


@pytest.mark.parametrize(
    "rows",
    [
        "0,99,2,,\n0,0,,0.5,\n1,199,1,,\n1,1,,0.7,\n2,299,1,,\n2,2,,0.9,\n2,299,,,0.6\n",
        "0,99,2,0.5,\n1,199,1,0.7,\n2,299,1,0.9,\n1,199,,,0.6\n",
        "0,99,2,0.5,\n1,199,1,0.7,\n0,0,,0.7,\n2,299,1,0.9,\n2,299,,,0.6\n",
        "0,99,2,0.5,\n1,199,1,0.7,\n2,299,1,0.9,\n1,199,,0.7,0.6\n",
    ],
    ids=["two-axes", "test-of-the-best", "validate-before-resume", "scored-again"],
)
def test_a_row_of_lightning_with_an_earlier_step_is_no_restart(write, rows):
    log = write("metrics.csv", "epoch,step,train_loss,val_acc,test_acc\n" + rows)
    found = summary(log, value=["val_acc", "test_acc", "epoch"], reach="val_acc=0.9")
    assert [mean for *_, mean in found] == [0.9, 0.6, 3, 299]


def test_a_number_after_the_name_of_a_setting_is_no_seed(write, tmp_path):
    for name in "mlp_width_64", "mlp_width_128":
        write(f"{name}/training.log", "epoch,val_loss\n0,2\n")
    assert list(compare(tmp_path).table.group) == ["mlp_width_64", "mlp_width_128"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("epoch,time,loss\n1,11,3\n2,10,2\n3,12,1\n", 33),
        ("Wall time,Step,Value\n1700000000,0,3\n1700000010,1,2\n1700000025,2,1\n", 25),
        (",_step,_runtime,_timestamp,loss\n0,0,5,1.7e9,3\n1,1,9,1.7e9,2\n", 9),
    ],
    ids=["durations", "tensorboard", "wandb"],
)
def test_other_kinds_of_clock(write, tmp_path, text, seconds):
    write("run.csv", text)
    assert summary(tmp_path, value="total_time") == [("run", "total_time", 1, seconds)]


def test_a_log_that_cannot_be_read_is_not_left_out(write, tmp_path):
    write("cnn_1/history.csv", "epoch,val_loss\n0,2\n")
    write("cnn_2/history.csv", "epoch,val_loss\n0,2\n1,oops\n")
    with pytest.raises(UserError, match=r"cnn_2/history\.csv, line 3: 'oops' under val_loss"):
        compare(tmp_path)


@pytest.mark.parametrize(("key", "a", "b"), [("model", "a", "b"), ("lr", 0.1, 0.2)])
def test_runs_below_one_another_are_not_added_up(write, key, a, b):
    log = write("results.csv", f"{key},epoch,loss\n{a},1,4\n{a},2,3\n{b},1,2\n{b},2,1\n")
    with pytest.raises(UserError, match=f"each '{key}'; .* add a column seed.* --restart add"):
        compare(log)
    assert summary(log, value="epoch", restart="add")[0][-1] == 4
