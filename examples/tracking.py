"""A callback: each epoch's row of the log goes to MLflow. It needs `pip install mlflow-skinny`.

holdover train --config-dir examples experiment=digits_tracked

MLFLOW_TRACKING_URI names the server or the folder. A folder needs MLFLOW_ALLOW_FILE_STORE=true too.
"""

import re
import time
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, Param


def log_to_mlflow(state: Any, row: dict[str, float], run_dir: Path, experiment: str) -> None:
    client = MlflowClient()
    # The id is kept in the run's folder, so that a resume goes on in the same MLflow run.
    if not (note := run_dir / "mlflow-run").exists():
        note.write_text(_start(client, experiment, run_dir))
    now = int(1000 * time.time())
    metrics = [Metric(_name(name), value, now, int(row["epoch"])) for name, value in row.items()]
    client.log_batch(note.read_text(), metrics)
    client.set_terminated(note.read_text())  # Any epoch may be the last.


def _start(client: MlflowClient, experiment: str, run_dir: Path) -> str:
    known = client.get_experiment_by_name(experiment)
    experiment_id = known.experiment_id if known else client.create_experiment(experiment)
    run_id = client.create_run(experiment_id, run_name=str(run_dir)).info.run_id
    config = pd.json_normalize(yaml.safe_load((run_dir / "config.yaml").read_bytes())).iloc[0]
    client.log_batch(run_id, params=[Param(_name(k), str(value)) for k, value in config.items()])
    return run_id


def _name(name: str) -> str:
    """MLflow takes few characters in a name."""
    return re.sub(r"[^\w./-]", "_", name)
