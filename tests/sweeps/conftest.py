import gc
import json
import time
from pathlib import Path

import pytest

from holdover.api.training import start_run
from holdover.config.compose import compose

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
def job(tiny):
    """Arguments for jobs whose `env.kwargs.act` says what happens in their second epoch."""
    return ["--config-dir", OWN, *tiny, "agent=ddpg", "env.id=tripwire:Tripwire-v0"]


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
