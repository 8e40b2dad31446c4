import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from holdover.data import cache as cache_module
from holdover.data import folder, npz
from holdover.errors import UserError


@pytest.fixture
def pictures(save, noise):
    pictures = noise((100, 8, 10, 3))
    for i, picture in enumerate(pictures):
        save(f"{i}.bmp", picture)
    return pictures


@pytest.fixture
def load(tmp_path, unsplit):
    return lambda **options: unsplit(folder(tmp_path, labelled=False), **options)


@pytest.fixture
def decoded(monkeypatch):
    paths, original = [], cache_module.open_image
    monkeypatch.setattr(cache_module, "open_image", lambda p: paths.append(p) or original(p))
    return paths


def test_each_image_is_decoded_once(pictures, load, decoded):
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(load) for _ in range(3)]
    load(preprocessing=jobs[0].result().preprocessing)
    assert len(decoded) == len(pictures)
    for job in jobs:
        assert_array_equal(job.result().train.take(range(100)), pictures)


def test_a_change_that_keeps_size_and_date_is_noticed(tmp_path, pictures, load, save, cache):
    running, before = load(), (tmp_path / "0.bmp").stat()
    os.utime(save("0.bmp", pictures[1]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_array_equal(load().train.take([0]), pictures[[1]])
    assert_array_equal(running.train.take([0]), pictures[[0]])
    assert len(list(cache.rglob("pixels"))) == 1


@pytest.mark.parametrize("name", ["pixels", "identities", "survey.json"])
def test_a_damaged_entry_is_made_anew(pictures, load, cache, name):
    fingerprint = load().fingerprint
    os.truncate(next(cache.rglob(name)), 3)
    data = load()
    assert data.fingerprint == fingerprint
    assert_array_equal(data.train.take(range(100)), pictures)


def test_a_kill_midway_leaves_nothing_in_the_way(tmp_path, pictures, load, cache):
    code = """
import os, signal, sys
from holdover.data import cache, folder, prepare
read = cache.open_image
cache.open_image = lambda p: os.kill(os.getpid(), signal.SIGKILL) if p.stem == "90" else read(p)
prepare(folder(sys.argv[1], labelled=False))
"""
    assert subprocess.call([sys.executable, "-c", code, tmp_path]) == -signal.SIGKILL
    assert list(cache.rglob("draft"))
    assert_array_equal(load().train.take(range(100)), pictures)
    assert not list(cache.rglob("draft"))


def test_any_job_removes_a_dead_jobs_draft_and_spares_a_live_ones(save, load, cache):
    save("0.png")
    dead, live = (cache / "decoded" / origin / "version" / "draft" for origin in ("a", "b"))
    dead.mkdir(parents=True)
    live.mkdir(parents=True)
    with cache_module.locked(cache / "decoded" / "b"):
        load()
    assert (dead.exists(), live.exists()) == (False, True)


def test_a_large_set_is_never_whole_in_memory(tmp_path, unsplit):
    images = np.random.default_rng(0).integers(256, size=(400, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", train_images=images, train_labels=np.arange(400) % 2)
    tracemalloc.start()
    try:
        train = unsplit(npz(tmp_path / "a.npz"), size=256, channels=3).train
        train.take(range(8))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < train.nbytes / 2


def test_an_unusable_or_small_cache_folder_is_explained(tmp_path, save, load, monkeypatch):
    file = save("0.png")
    with pytest.raises(UserError, match=r"GB free; lower data\.size"):
        load(size=10**8)
    monkeypatch.setenv("HOLDOVER_CACHE", str(file))
    with pytest.raises(UserError, match="set HOLDOVER_CACHE"):
        load()


def test_only_its_owner_can_read_the_cache(cache, save, unsplit):
    (cache / "decoded").mkdir(0o755)
    unsplit(folder(save("photos/1.png").parent, labelled=False))
    assert [path.stat().st_mode & 0o777 for path in cache.iterdir()] == [0o700]
