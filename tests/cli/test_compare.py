import argparse
import io
import json
import subprocess
import sys

import pytest

from holdover.cli import compare
from holdover.errors import UserError


@pytest.fixture
def logs(tmp_path):
    for name, seconds in [("ddpg_s0", 2), ("ddpg_s1", 4), ("sac_s0", 6), ("td3_s0", 9)]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "progress.txt").write_text(
            "Epoch\tTestSuccess\tTotalEnvInteracts\tTotalTime\n"
            f"0\t0.9\t50\t{seconds}\n1\t0.5\t100\t{2 * seconds}\n"
        )
    return tmp_path


def run(*words):
    parser = argparse.ArgumentParser()
    compare.add_arguments(parser)
    compare.run(parser.parse_args(map(str, words)))


def test_options_reach_the_result_and_notes_stay_off_stdout(logs, capsys):
    options = "--value success_rate --value epoch_time --reduce best --reach success_rate=0.9"
    run(logs, *f"{options} --exclude td3 --baseline sac --iqm --format json".split())
    out, err = capsys.readouterr()
    ddpg = [row for row in json.loads(out) if row["group"] == "ddpg"]
    assert [(row["mean"], row["ratio"]) for row in ddpg] == [(0.9, 1), (3, 0.5), (50, 1), (3, 0.5)]
    assert {row["statistic"] for row in ddpg} == {"iqm"}
    assert "td3" not in out
    assert "includes evaluation" in err


def test_bars_survive_a_terminal_without_unicode(logs, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    run(logs, "--select", "ddpg", "--by", "run")
    assert sys.stdout.buffer.getvalue().count(b"1.00x  " + b"#" * 20) == 2


def test_plot(logs):
    run(logs, "--value", "success_rate", "--plot", logs / "new" / "curves.svg")
    assert "ddpg (n=2)" in (logs / "new" / "curves.svg").read_text()
    with pytest.raises(UserError, match=r"end the name in \.png"):
        run(logs, "--plot", logs / "curves.txt")


def test_a_table_imports_nothing_heavy(logs):
    script = """
import argparse, sys
from holdover.cli import compare
parser = argparse.ArgumentParser()
compare.add_arguments(parser)
assert "numpy" not in sys.modules
compare.run(parser.parse_args())
assert not {"jax", "hydra", "orbax", "pandas", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, logs], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "epoch_time" in done.stdout
