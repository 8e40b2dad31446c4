"""The MLflow callback, on a local folder."""

import pytest

import holdover


def test_a_run_and_its_resume_are_one_run_in_mlflow(root, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    small = ("model=gru", "model.strips=1", "model.hidden=8", "epochs=1", "run_dir=run")
    holdover.train("experiment=digits_tracked", *small, config_dir=root / "examples")
    log = holdover.resume("run", "epochs=2", trust=True).metrics

    from mlflow import MlflowClient

    client = MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("digits").experiment_id])
    losses = client.get_metric_history(tracked.info.run_id, "val_loss")
    assert [loss.step for loss in losses] == [1, 2]
    assert [loss.value for loss in losses] == pytest.approx(log.val_loss.tolist())
    assert (tracked.data.params["model.hidden"], tracked.info.status) == ("8", "FINISHED")
