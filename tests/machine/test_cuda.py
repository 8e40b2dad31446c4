"""Every task's training step, lowered and compiled for CUDA on a machine without a card."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from harness.small_runs import SMALL_AGENTS, SMALL_RUNS, prepare
from harness.step_timing import task_of

STEPS = {name: settings.split() for name, settings in (SMALL_RUNS | SMALL_AGENTS).items()}
STEPS["classify"] = ["experiment=digits"]  # Its ConvNet takes Winograd's path on the CPU.
CONVOLVING = ("classify", "diffuse", "segment", "yolo")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("data"))
        prepare()
    return folder


@pytest.mark.parametrize("name", STEPS)
def test_a_step_stays_on_the_card_and_leaves_convolutions_to_cudnn(name, data, monkeypatch):
    monkeypatch.chdir(data)
    task = task_of(*STEPS[name])
    work = task.workload(task.init(0))
    code = work.step.trace(*work.arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"callback|stablehlo\.(infeed|outfeed|send|recv)", code)
    assert ("stablehlo.convolution" in code) == (name in CONVOLVING)
    if name == "classify":  # Four layers go forward and twice backward, but not into the images.
        assert code.count("stablehlo.convolution") == 3 * 4 - 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="JAX's CUDA plugin is for Linux only")
def test_each_step_compiles_for_an_h100(data, root, tmp_path):
    plugin = [f"jax-cuda12-{part}=={version('jaxlib')}" for part in ("plugin", "pjrt")]
    install = ("install", "--quiet", "--no-deps", "--target", tmp_path, *plugin)
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    env = os.environ | {
        "PYTHONPATH": f"{tmp_path}:{root}/experiments/studies",
        "JAX_PLATFORMS": "cpu",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",  # Compiling needs none of NVIDIA's libraries.
    }
    script = Path(__file__).with_name("for_an_h100.py")
    command = [sys.executable, script, json.dumps(list(STEPS.values()))]
    lines = subprocess.check_output(command, cwd=data, env=env, text=True).splitlines()
    for name, calls in zip(STEPS, lines, strict=True):
        assert "callback" not in calls, name
        assert ("__cudnn$conv" in calls) == (name in CONVOLVING), name
