"""Other tools' logs, and the files of a run folder."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from tensorboardX import SummaryWriter

from holdover.comparison import compare
from holdover.comparison.options import Reading
from holdover.comparison.readers.discovery import read_runs
from holdover.errors import UserError
from holdover.runs.folder import RunFolder

RUN = Path("essai é")


def write_log(rng, retyped, name, columns, above=()):
    """As a spreadsheet of any country would save it again."""
    gap, mark = [("\t", "."), (",", "."), (";", ","), ("\t", ",")][rng.integers(4)]
    order, quote = rng.permutation(list(columns)), rng.choice(["", '"'])
    rows = [[str(columns[key][i]).replace(".", mark) for key in order] for i in range(5)]
    lines = [gap.join(f"{quote}{cell}{quote}" for cell in row) for row in [order, *rows]]
    RUN.mkdir()
    (RUN / name).write_bytes(retyped(rng, [*above, *lines]))
    return RUN / name


def random_run(rng):
    returns, steps = rng.normal(0, 1000, 5), rng.integers(1, 5000, 5).cumsum()
    return returns.tolist(), steps.tolist(), rng.uniform(1, 9, 5).cumsum().tolist()


def write_spinning_up(rng, retyped):
    returns, steps, times = random_run(rng)
    columns = {"AverageTestEpRet": returns, "TotalEnvInteracts": steps, "Time": times}
    file = write_log(rng, retyped, "progress.txt", columns | {"Epoch": range(5)})
    config = json.dumps({"exp_name": "td3", "epochs": 5, "ac_kwargs": {"sizes": [9]}}, indent=2)
    (RUN / "config.json").write_bytes(retyped(rng, config.splitlines()))
    expected = {"return": returns, "env_steps": steps, "total_time": times}
    return [file, RUN / "config.json"], expected | {"epoch": [1, 2, 3, 4, 5]}


def write_baselines(rng, retyped):
    returns, steps, times = random_run(rng)
    columns = {
        "eval/mean_reward": returns,
        "time/total_timesteps": steps,
        "time/time_elapsed": times,
    }
    file = write_log(rng, retyped, "progress.csv", columns, ["Résultats", ""][: rng.integers(3)])
    return [file], {"return": returns, "env_steps": steps, "total_time": times}


def write_monitor(rng, retyped):
    returns, steps, times = random_run(rng)
    columns = {"r": returns, "l": np.diff([0, *steps]), "t": times}
    note = '#{"t_start": 1700000000.5, "env_id": "Pendulum-v1"}'
    file = write_log(rng, retyped, "0.monitor.csv", columns, [note])
    return [file], {"return": [np.mean(returns)], "env_steps": steps, "total_time": times}


foreign = pytest.mark.parametrize("write", [write_spinning_up, write_baselines, write_monitor])


@foreign
def test_a_foreign_log_reads_back(write, cases, retyped):
    for rng in cases(20):
        _, expected = write(rng, retyped)
        (run,) = read_runs([RUN])
        for name, values in expected.items():
            np.testing.assert_allclose(run.values(name), values, rtol=1e-12, err_msg=name)


def compare_all():
    """Every value that is left in the log, reduced and reached."""
    if names := sorted(read_runs([RUN])[0].names):
        compare(RUN, value=names, reduce="mean", reach={names[-1]: 0}, higher=names[-1]).text("md")


@foreign
def test_a_damaged_foreign_log_is_named(write, cases, retyped, assert_damage_is_explained):
    for rng in cases(2):
        for file in write(rng, retyped)[0]:
            assert_damage_is_explained(rng, file, compare_all)


def write_table(rng, retyped):
    returns, steps, _ = random_run(rng)
    columns = {"agent": "aabbb", "lr": [0.1] * 5, "seed": [0, 0, 0, 0, 1], "notes": "xyxyz"}
    return write_log(rng, retyped, "runs.csv", columns | {"step": steps, "return": returns})


def write_hparams(rng, retyped):
    write_baselines(rng, retyped)
    lines = ["act: &a !!python/name:nn.ReLU ''", "net: !!python/object:Net", "  w: !!binary AQEB"]
    lines += ["lr: !!python/object/apply:numpy._core.multiarray.scalar", "- {args: [f8]}"]
    (RUN / "hparams.yaml").write_bytes(retyped(rng, [*lines, "- !!binary AAAAAAAA4D8=", "b: *a"]))
    return RUN / "hparams.yaml"


def write_evaluations(rng, _):
    RUN.mkdir()
    np.savez(RUN / "evaluations.npz", timesteps=[1, 2, 3], results=rng.random((3, 2)))
    return RUN / "evaluations.npz"


def write_events(rng, _):
    with SummaryWriter(str(RUN)) as writer:
        for step, score in enumerate(rng.random(5)):
            writer.add_scalar("eval/return", score, 100 * step)
    return next(RUN.iterdir())


@pytest.mark.parametrize("write", [write_table, write_hparams, write_evaluations, write_events])
def test_another_damaged_log_is_named(write, cases, retyped, assert_damage_is_explained):
    for rng in cases(2):
        file = write(rng, retyped)
        assert_damage_is_explained(
            rng, file, lambda file=file: read_runs([file.parent]), name=RUN.name
        )


@pytest.mark.parametrize("form", ["events", "table"])
def test_steps_in_any_order_are_read_or_refused(form, cases):
    tags = ["loss", "epoch_loss", "eval/return", "epoch", "step", "total_time"]
    for rng in cases(15):
        if form == "table":
            rows = [rng.choice(["", "0", "1", "2", "50", "-1", "nan", "inf"], 6) for _ in range(5)]
            RUN.mkdir()
            (RUN / "metrics.csv").write_text("".join(f"{','.join(r)}\n" for r in [tags, *rows]))
        for number in range(3 if form == "events" else 0):
            folder = RUN / rng.choice(["", "", "train", "validation", "loss_a", "1700000000.5"])
            purge = rng.choice([None, None, 0, 2])
            with SummaryWriter(str(folder), purge_step=purge, filename_suffix=str(number)) as log:
                for _ in range(rng.integers(5)):
                    value = rng.choice([0, 1, 5, np.nan])
                    log.add_scalar(str(rng.choice(tags)), value, int(rng.choice([0, 1, 2, 50])))
        try:
            runs = read_runs([RUN], Reading(restart=rng.choice([None, "add", "replace"])))
        except UserError as error:
            runs, message = [], str(error)
        assert runs or len(message.splitlines()) == 1
        assert all(math.isfinite(row["epoch"]) for run in runs for row in run.rows)


def write_run(rng):
    # Words that YAML would take for something else, unless they are quoted.
    words = ["no", "null", "1e-3", "010", "2024-01-01", "${seed}", "a: b", "é 猫", "", "~"]
    config = {"seed": int(rng.integers(99)), "data": {"path": str(rng.choice(words))}}
    config["schedule"] = {"base_lr": 10.0 ** -int(rng.integers(9)), "stepvalues": [1, 20]}
    spec = {"classes": rng.permutation(words).tolist()}
    info = {"main_metrics": ["return"], "jobs": 1, "versions": {"jax": "0.10.2"}, "device": "cpu"}
    rows = [{"epoch": n, "return": rng.normal(), "epoch_time": rng.random()} for n in (1, 2, 3)]
    folder = RunFolder(RUN)
    with folder.lock():
        folder.create(config, spec, info)
    for row in rows:
        folder.append_row(row)
    return config, spec, {"format": 1, "status": "running"} | info, rows


def read_run():
    folder = RunFolder.open(RUN)
    return folder.config(), folder.metadata(), folder.info(), folder.rows()


FILES = ["config.yaml", "spec.json", "run.json", "metrics.jsonl"]


def test_a_run_folder_reads_back_after_an_editor_has_saved_it(cases, retyped):
    for rng in cases():
        written = write_run(rng)
        for file in (RUN / name for name in FILES):
            lines = file.read_text("utf-8").splitlines()
            file.write_bytes(retyped(rng, lines, ["utf-8", "utf-8-sig"]))
        assert read_run() == written


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_run_folder_is_named(name, cases, assert_damage_is_explained):
    def read():
        read_run()
        compare_all()
        RunFolder(RUN).rewind_log(2)

    for rng in cases(2):
        write_run(rng)
        assert_damage_is_explained(rng, RUN / name, read, name=RUN.name)
