import numpy as np
import pytest
from PIL import Image

from holdover.data import prepare


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HOLDOVER_CACHE", str(folder))
    return folder


@pytest.fixture
def noise():
    """Makes another picture on each call."""
    rng = np.random.default_rng(0)
    return lambda shape=(8, 10, 3), top=256: rng.integers(
        top, size=shape, dtype=np.uint8 if top <= 256 else np.uint16
    )


@pytest.fixture
def save(tmp_path, noise):
    """Saves a picture, by default a new one, at a path below tmp_path."""

    def save(name, picture=None, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = noise() if picture is None else picture
        image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        image.save(path, **options)
        return path

    return save


@pytest.fixture
def unsplit():
    return lambda source, **options: prepare(source, val_fraction=0, test_fraction=0, **options)
