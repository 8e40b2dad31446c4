import shutil
from pathlib import Path

import pytest
from harness.small_runs import SMALL_AGENTS

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def moved():
    """Copies a stored run to an awkward path. Gives it, and the overrides that find its data."""

    def move(name, stored=None):
        stored = stored or min(STORED.glob(f"*/{name}")).parent
        home = Path("mes données (2)")
        run = shutil.copytree(stored / name, home / "un essai é")
        if name in ("reinforce", "darknet", "sweep", *SMALL_AGENTS):
            return run, []
        if name == "points":
            return run, [f"data.path={shutil.copy(stored / 'places.csv', home)}"]
        data = [f"data.path={shutil.copytree(stored / 'photos', home / 'photos')}"]
        if name == "segment":
            data.append(f"data.masks={shutil.copytree(stored / 'masks', home / 'masks')}")
        if name == "regress":
            data.append(f"data.labels={shutil.copy(stored / 'places.csv', home)}")
        return run, data

    return move
