import csv
import json

import pytest

from holdover.comparison import compare


@pytest.fixture
def sweep(add_run, tmp_path):
    add_run(success_rate=[0.4], epoch_time=[1.0])
    add_run({"seed": 1}, success_rate=[0.6], epoch_time=[3.0])
    add_run({"seed": 2}, {"status": "failed"}, success_rate=[])
    add_run({"agent.name": "td3"}, {"jobs": 2}, success_rate=[1.0], epoch_time=[1.0])
    return compare(tmp_path)


def test_the_terminal_table(sweep):
    # The margins are 12.706 (t with one degree of freedom) times half the gap between two runs.
    assert sweep.text().splitlines() == [
        "success_rate, at the end",
        "group           mean       95% interval    runs  ratio",
        "agent=ddpg *  0.5000  -0.7706 to 1.7706  2 of 3  1.00x  " + "█" * 10,
        "agent=td3     1.0000                  -       1  2.00x  " + "█" * 20,
        "group         difference  95% interval  P(better)    verdict",
        "agent=ddpg *                                        baseline",
        "agent=td3        +0.5000             -       1.00  undecided",
        "On success_rate, no group is clearly better or worse than agent=ddpg; a verdict needs at "
        "least 3",
        "seeds a group.",
        "",
        "epoch_time in seconds, averaged over epochs (lower is better)",
        "group           mean       95% interval    runs  ratio",
        "agent=ddpg *    2.00    -10.71 to 14.71  2 of 3  1.00x  " + "█" * 20,
        "agent=td3 ~     1.00                  -       1  0.50x  " + "█" * 10,
        "group         difference  95% interval  P(better)    verdict",
        "agent=ddpg *                                        baseline",
        "agent=td3 ~        -1.00             -       0.75       none",
        "On epoch_time, agent=td3 gets no verdict: other jobs shared the machine; time the runs "
        "one after the",
        "other.",
        "",
        "Ratios and differences are to agent=ddpg.",
        "* Unfinished runs: 1 of 3 in agent=ddpg.",
        "~ Timed while other jobs shared the machine: agent=td3.",
    ]


def test_a_narrow_terminal_wraps_labels_and_keeps_numbers(add_run, tmp_path):
    for name in ("[bold]" + "a" * 60, "b"):
        add_run({"agent.name": name}, success_rate=[0.125])
    text = compare(tmp_path).text(width=70)
    assert max(map(len, text.splitlines())) <= 70
    assert text.count("0.1250") == 2
    assert "agent=[bold]a" in text


def test_json_csv_and_the_data_frame_agree(sweep):
    records = json.loads(sweep.text("json"))
    expected = {"group": "agent=td3", "value": "success_rate", "runs": 1, "mean": 1.0}
    assert records[1].items() >= (expected | {"low": None, "high": None}).items()
    rows = list(csv.DictReader(sweep.text("csv").splitlines()))
    assert list(rows[0]) == list(records[0]) == list(sweep.table)
    assert [float(row["mean"]) for row in rows] == list(sweep.table["mean"]) == [0.5, 1, 2, 1]
    assert [(r["unfinished"], r["shared"]) for r in records] == [(1, 0), (0, 0), (1, 0), (0, 1)]


def test_names_stay_text_in_csv_and_markdown(tmp_path):
    (tmp_path / "progress.txt").write_text("Epoch\tTestEpRet\n0\t-3\n")
    (tmp_path / "config.json").write_text('{"exp_name": "=1+2|*a_b*"}')
    comparison = compare(tmp_path)
    assert comparison.text("csv").splitlines()[1].startswith("'=1+2|*a_b*,return,1,-3.0,,,")
    assert r"| =1+2\|\*a_b\* | -3.00 | - | 1 | - |" in comparison.text("md")
