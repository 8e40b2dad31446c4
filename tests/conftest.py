import gc
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.object_type import ObjectType

from holdover.cli import main
from holdover.machine.process import set_up

ROOT = Path(__file__).parents[1]
OUTSIDE = ROOT / "tests" / "outside"  # a user's own folder, unknown to the package

# The tests' models are tiny, so compiling them takes far longer than running them, and these flags
# spare most of that. The installed and the slow tests compile as a user's run does.
QUICK_TO_COMPILE = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
)

TINY = [
    "experiment=gym",
    "epochs=2",
    "batch_size=16",
    "agent.hidden=[16]",
    "replay.capacity=500",
    "rl.cycles_per_epoch=3",
    "rl.steps_per_cycle=10",
    "rl.updates_per_cycle=4",
    "rl.random_steps=10",
    "eval.episodes=2",
    "env.id=Pendulum-v1",
    "env.max_episode_steps=10",
]


def pytest_configure(config):
    """Workers and subprocesses share one data cache, and compiled code that outlives the run."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        scratch = tempfile.TemporaryDirectory(prefix="holdover-tests-")
        config.add_cleanup(scratch.cleanup)
        os.environ["HOLDOVER_CACHE"] = f"{scratch.name}/data"
        os.environ["XDG_STATE_HOME"] = f"{scratch.name}/state"
        kept = config.cache.mkdir("compiled") if hasattr(config, "cache") else f"{scratch.name}/jax"
        compiled = os.environ.get("HOLDOVER_TEST_COMPILED", str(kept))
        os.environ["JAX_COMPILATION_CACHE_DIR"] = compiled
        if config.option.markexpr not in ("installed", "slow"):
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {QUICK_TO_COMPILE}"
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would spin on the other core.
        os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        jax.config.update("jax_compilation_cache_dir", compiled)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    os.environ.pop("HYDRA_FULL_ERROR", None)
    os.environ.update(ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")
    if "PYTEST_XDIST_WORKER" in os.environ:
        set_up(gpu=True)  # Collecting the tests starts JAX, and then it would be too late.
    gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and JAX's caches keep them.


def pytest_collection_finish():
    """JAX's modules and the tests themselves live to the end, so no collection need visit them."""
    gc.freeze()


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def refusal(self):
        """The one line of a user's error."""
        assert self.code == 2, self
        assert len(self.err.splitlines()) == 1, self.err
        return self.err


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs `holdover ARGUMENTS...` in this process."""

    def call(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session", autouse=True)
def quick_hydra():
    """Hydra reads each text once, and merges each choice of files once, for all tests.

    Doing so anew for every config is a tenth of the suite's time. A command that runs in a process
    of its own gets the plain Hydra.
    """
    load, merge = ConfigRepository.load_config, ConfigLoaderImpl._compose_config_from_defaults_list
    pickles = {}

    def copy_of(key, make):
        if key not in pickles:
            pickles[key] = pickle.dumps(make())
        return pickle.loads(pickles[key])

    def load_once(repository, config_path):
        source = repository._find_object_source(config_path, ObjectType.CONFIG)
        if source is None:
            return None
        file = Path(source.path, source._normalize_file_name(config_path))
        key = repr(source), config_path, file.is_file() and file.read_bytes()
        loaded = copy_of(key, lambda: load(repository, config_path))
        loaded.key = key
        return loaded

    def merge_once(loader, defaults, repo):
        key = tuple((repo.load_config(d.config_path).key, d.package, d.primary) for d in defaults)
        return copy_of(key, lambda: merge(loader, defaults, repo))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ConfigRepository, "load_config", load_once)
        patch.setattr(ConfigLoaderImpl, "_compose_config_from_defaults_list", merge_once)
        yield


@pytest.fixture
def spawn():
    """Starts `holdover ARGUMENTS...` as a process of its own, and ends it after the test."""
    started = []

    def start(*arguments, under=(), **options):
        command = [*under, Path(sys.executable).with_name("holdover"), *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="session")
def tiny():
    """Overrides for an RL run of 2 epochs of 3 cycles. Later overrides win."""
    return TINY


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def outside():
    return OUTSIDE


@pytest.fixture(scope="session")
def real_data():
    """A real data set below $HOLDOVER_TEST_DATA. They are too large, or not ours, to commit."""
    folder = Path(os.environ.get("HOLDOVER_TEST_DATA", ROOT.parent / "shared" / "data"))

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"there is no {name} in {folder}; set HOLDOVER_TEST_DATA")
        return folder / name

    return find


@pytest.fixture(scope="session")
def assert_same_run():
    """Asserts that two runs have the same log, times aside, and the same bits in every item."""
    from harness.runs import differences

    def check(one, other):
        assert differences(one, other) == []

    return check


@pytest.fixture(scope="session")
def my_envs():
    """tests/outside/my_envs.py, imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(OUTSIDE)
        return importlib.import_module("my_envs")


@pytest.fixture(scope="session")
def my_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(OUTSIDE)
        return importlib.import_module("my_parts")
