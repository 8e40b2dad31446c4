import gc
import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path

import pytest

from holdover.api.training import start_run
from holdover.config.compose import compose
from holdover.errors import Diverged, RunError, StopTraining
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import Metric, record
from holdover.sweeps import launchers
from holdover.sweeps.job import Failure

OWN = Path(__file__).parent / "own"


@pytest.fixture(autouse=True)
def quick_collections():
    """Each job ends with a collection, which need not go through all that earlier tests keep."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def own():
    return OWN


@pytest.fixture(scope="session")
def job():
    """Arguments for jobs of a user's own task, whose `act` happens in their second epoch."""
    return ["--config-dir", OWN, "experiment=toy"]


@pytest.fixture
def scripted(monkeypatch):
    """Replaces training by a function of (config, epoch) that gives the logged score.

    The function may return a whole row, or a string, which is why the job fails. A score of NaN
    diverges. It gives the requests so far.
    """

    def install(score_of, metric="score", higher_is_better=True):
        requests = []

        def run_job(request):
            requests.append(request)
            run, config = RunFolder(request.path), request.config
            if not run.is_run():
                request.path.mkdir(parents=True)
                info = record([Metric(metric, higher_is_better)], [metric])
                run.create(config, {}, info)
            rows = run.rewind_log(0)
            try:
                with run.running(), suppress(StopTraining):
                    for epoch in range(1, config["epochs"] + 1):
                        if isinstance(value := score_of(config, epoch), str):
                            raise RunError(value)
                        row = value if isinstance(value, dict) else {metric: value}
                        if math.isnan(row[metric]):
                            raise Diverged("the loss", epoch)
                        run.append_row(row := {"epoch": epoch} | row)
                        for callback in request.callbacks:
                            callback(None, row, history=rows)
                        rows.append(row)
            except (RunError, OSError) as error:
                return Failure.of(error)
            return None

        monkeypatch.setattr(launchers, "run_job", run_job)
        return requests

    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)
    return install


@pytest.fixture(scope="session")
def unbroken(job, tmp_path_factory):
    """The same job with seed 0, trained alone and never stopped."""
    path = tmp_path_factory.mktemp("unbroken")
    return start_run(compose([*job[2:], f"run_dir={path}"], OWN), {}, config_dir=OWN).path


@pytest.fixture
def tripped():
    """Waits until a job has come to its act, and returns what it saw of its process."""

    def wait(act, driver):
        path = Path(f"{act}.json")
        for _ in range(2400):
            if path.exists():
                return json.loads(path.read_text())
            assert driver.poll() is None, driver.communicate()
            time.sleep(0.05)
        raise TimeoutError(act)

    return wait


@pytest.fixture
def edit_plan():
    def edit(sweep, change):
        path = Path(sweep, "sweep.json")
        plan = json.loads(path.read_text())
        change(plan)
        path.write_text(json.dumps(plan))

    return edit
