import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def moved():
    """Copies a stored run to an awkward path. Gives it, and the overrides that find its data."""

    def move(name, stored=STORED / "format1"):
        home = Path("mes données (2)")
        run = shutil.copytree(stored / name, home / "un essai é")
        if name in ("classify", "detect", "diffuse"):
            return run, [f"data.path={shutil.copytree(stored / 'photos', home / 'photos')}"]
        return run, []

    return move
