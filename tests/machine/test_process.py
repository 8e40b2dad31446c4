"""The set-up of a process, on a stand-in for CUDA. Each scenario starts JAX anew."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from holdover import UserError
from holdover.config.compose import compose
from holdover.core.task import State
from holdover.machine import devices

FLAG = "--xla_gpu_deterministic_ops=true"


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    (folder / "jax_plugins").mkdir()
    (folder / "jax_plugins/cuda_stand_in.py").write_text("from stand_in import initialize")
    ours = ("XLA_", "PJRT_", "JAX_PLATFORMS", "HOLDOVER_CHANGED")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    paths = [str(folder), str(Path(__file__).parent), *filter(None, sys.path)]
    command = [sys.executable, "-c", "import stand_in; stand_in.serve()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
    env["PYTHONPATH"] = os.pathsep.join(paths)
    with subprocess.Popen(command, env=env, **pipes) as server:

        def run(*lines, **environment):
            first = ["import holdover", "from holdover.machine.devices import choose_device"]
            source = "\n".join([*first, f"os.environ.update({environment!r})", *lines])
            print(json.dumps(source), file=server.stdin, flush=True)
            while not (line := server.stdout.readline() or "{}").startswith("{"):
                pass
            seen = json.loads(line)
            assert "crash" not in seen, seen
            return seen

        yield run


def test_the_settings_are_made_before_the_gpu_starts(scenario):
    seen = scenario("assert is_on_gpu(choose_device('auto', deterministic=True))")
    assert seen["started"] == {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_FLAGS": FLAG}
    assert not seen["warnings"]


def test_the_cpu_touches_no_plugin(scenario):
    seen = scenario("choose_device('cpu')", "jax.numpy.ones(2) + 1", STAND_IN="full")
    assert seen == {"imported": False, "started": None, "warnings": []}


def test_a_gpu_can_follow_the_cpu_in_one_process(scenario):
    seen = scenario(
        "cpu, early = choose_device('cpu'), jax.numpy.ones(2)",
        "assert is_on_gpu(gpu := choose_device('gpu'))",
        "assert jax.devices() == [gpu] and choose_device('cpu') == cpu",
        "assert (early + 1).sum() == 4",
    )
    assert seen["started"] == {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@pytest.mark.parametrize("before", ["", "choose_device('cpu')"])
@pytest.mark.parametrize(("fault", "reason"), [("full", "OUT_OF_MEMORY"), ("old", "too old")])
def test_a_gpu_that_fails_is_explained_by_jaxs_reason(before, fault, reason, scenario):
    twice = ["assert not is_on_gpu(choose_device('auto'))"] * 2
    seen = scenario(before, *twice, "jax.numpy.ones(2)", "choose_device('gpu')", STAND_IN=fault)
    (warning,) = seen["warnings"]
    assert "using the CPU" in warning
    assert reason in warning
    assert reason in seen["refusal"]


TELL_OVERRIDES = """
from jax._src import compiler
assert jax.jit(lambda x: x + 1)(1) == 2
seen["overrides"] = dict(compiler.get_compile_options(1, 1).env_option_overrides)
"""


def test_a_gpu_repeats_its_bits_by_default():
    assert compose([])["deterministic"] is True


@pytest.mark.parametrize(
    ("first", "wanted", "overrides"),
    [
        ("jax.devices()", True, {"xla_gpu_deterministic_ops": True}),
        ("choose_device('gpu', strict=False)", True, {"xla_gpu_deterministic_ops": True}),
        ("choose_device('gpu', deterministic=True)", False, {"xla_gpu_deterministic_ops": False}),
        ("choose_device('gpu', deterministic=True)", True, {}),
        (f"os.environ['XLA_FLAGS'] = '{FLAG}'", False, {}),
    ],
)
def test_each_run_of_a_process_gets_the_determinism_that_it_asks_for(
    first, wanted, overrides, scenario
):
    seen = scenario(first, f"choose_device('gpu', deterministic={wanted})", TELL_OVERRIDES)
    assert (seen["overrides"], seen["warnings"]) == (overrides, [])


def test_a_child_process_does_not_inherit_the_settings_of_its_parents_run(scenario):
    tell = "seen['environment'] = dict(os.environ)"
    users = {"XLA_FLAGS": "--xla_cpu_enable_fast_math=false"}
    parent = scenario("choose_device('gpu', threads=37, deterministic=True)", tell, **users)
    assert parent["environment"]["PJRT_NPROC"] == "37"
    child = scenario("choose_device('gpu')", tell, **parent["environment"])
    assert child["started"]["XLA_FLAGS"] == users["XLA_FLAGS"]
    assert "PJRT_NPROC" not in child["environment"]


def test_a_later_run_that_asks_for_no_threads_is_told_that_it_has_an_earlier_runs(scenario):
    seen = scenario("choose_device('cpu', threads=37)", "choose_device('cpu')")
    assert "already started with 37" in seen["warnings"][0]


def test_the_matmul_precision_reaches_a_product_and_ends_with_its_run():
    def product():
        return jax.jit(jnp.matmul).lower(jnp.ones((2, 2)), jnp.ones((2, 2))).as_text()

    before = devices.matmul_precision(), product()
    with devices.computing("auto", matmul_precision="highest", strict=False):
        assert devices.matmul_precision() == "highest"
        assert "HIGHEST" in product()
    assert (devices.matmul_precision(), product()) == before


def test_a_gpu_has_its_own_memory_and_a_host_without_sysconf_an_unknown_one(monkeypatch):
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 2**33})
    cpu = SimpleNamespace(platform="cpu", memory_stats=lambda: None)
    assert devices.memory_bytes(gpu) == 2**33
    assert devices.memory_bytes(cpu) > 2**28
    monkeypatch.delattr(os, "sysconf")
    assert devices.memory_bytes(cpu) is None


def test_a_state_is_refused_once_it_and_its_gradients_exceed_the_devices_memory(monkeypatch):
    def floats(count):
        return jax.ShapeDtypeStruct((count,), jnp.float32)

    monkeypatch.setattr(devices, "memory_bytes", lambda device: 4000)
    devices.check_fits(State({"params": floats(250)}, floats(500)))
    with pytest.raises(UserError, match="its 251 parameters"):
        devices.check_fits(State({"params": floats(251)}, floats(500)))
    with pytest.raises(UserError, match=r"replay\.capacity"):
        devices.check_fits(State({"params": floats(10)}, floats(20), floats(961)))
