import pytest

from holdover.comparison import compare
from holdover.comparison.readers.discovery import read_runs
from holdover.errors import UserError


def test_each_run_is_read_once_and_in_the_order_of_its_job(add_run, tmp_path):
    folders = [add_run({"seed": seed}) for seed in range(11)]
    (tmp_path / "multirun.yaml").write_text("hydra: {}")
    (tmp_path / "loop").symlink_to(tmp_path)
    runs = read_runs([tmp_path, folders[3], folders[4] / "metrics.jsonl"])
    assert [run.path for run in runs] == folders


def test_a_damaged_or_waiting_job_costs_a_warning(add_run, tmp_path, caplog):
    good = add_run()
    (add_run() / "metrics.jsonl").unlink()
    (add_run() / "config.yaml").write_text("seed: !!python/name:os.getcwd")
    with (good / "metrics.jsonl").open("a") as log:
        log.write('{"epoch": 4, "success_rate": null}\n{"epoch": 5, "succ')
    assert list(compare(tmp_path).table[["runs", "mean"]].iloc[0]) == [1, 0.9]
    for warning in ("nothing logged yet", "config.yaml", "line 5"):
        assert warning in caplog.text


def test_paths_without_results_are_refused(add_run, tmp_path):
    with pytest.raises(UserError, match="holds no runs"):
        compare(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        compare(tmp_path / "typo")
    with pytest.raises(UserError, match="upgrade Holdover"):
        compare(add_run(info={"format": 2}))
    with pytest.raises(UserError, match="has logged nothing yet"):
        compare(add_run(success_rate=[]))
