"""`holdover doctor`, on machines that are described to it and on a stand-in for nvidia-smi."""

import os
from dataclasses import replace
from importlib.metadata import version

import pytest

from holdover.machine.doctor.diagnosis import diagnose
from holdover.machine.doctor.examination import Gpu, Machine, ask_driver

CARD = Gpu("NVIDIA A100", "550.54", "GPU-1234", "0 MiB", "40960 MiB", "8.0")
CPU_ONLY = {"jax": "0.12.1", "jaxlib": "0.12.1"}


def cuda(major, release="0.12.1"):
    return CPU_ONLY | {f"jax-cuda{major}-{part}": release for part in ("plugin", "pjrt")}


UNSEEN = Machine(cuda(12), has_pci_gpu=True, gpus=[CARD], devices=[("cpu", "cpu")])
FAULTS = [
    ({"versions": CPU_ONLY}, "CPU only", "[cuda]"),
    ({"versions": cuda(12, "0.10.2")}, "must be the same", "jax[cuda12]==0.12.1"),
    ({"versions": cuda(13)}, "driver 580 or newer", "uninstall jax-cuda13-plugin"),
    ({"gpus": [CARD._replace(driver="470.82")]}, "driver 525 or newer", "drivers install"),
    ({"gpus": [CARD._replace(capability="3.7")]}, "compute capability", "device=cpu"),
    ({"gpus": []}, "no working driver", "--gpus all"),
    ({"gpus": [], "driver_error": "Driver/library version mismatch"}, "upgraded", "reboot"),
    ({"settings": {"CUDA_VISIBLE_DEVICES": ""}}, "hides every GPU", "unset CUDA_VISIBLE_DEVICES"),
    ({"settings": {"CUDA_VISIBLE_DEVICES": "1"}}, "hides every GPU", "unset CUDA_VISIBLE_DEVICES"),
    ({"settings": {"JAX_PLATFORMS": "cpu"}}, "leaves out cuda", "unset JAX_PLATFORMS"),
    ({"settings": {"LD_LIBRARY_PATH": "/opt/cuda"}}, "passed over", "unset LD_LIBRARY_PATH"),
]


@pytest.mark.parametrize(("facts", "cause", "remedy"), FAULTS)
def test_a_gpu_that_jax_cannot_see_gets_its_cause_and_a_command(facts, cause, remedy):
    (problem,) = diagnose(replace(UNSEEN, **facts))
    assert cause in problem.cause
    assert remedy in problem.remedy


def test_a_working_gpu_and_a_machine_without_one_are_well():
    assert diagnose(replace(UNSEEN, devices=[("gpu", "NVIDIA A100")])) == []
    assert diagnose(Machine(CPU_ONLY, devices=[("cpu", "cpu")])) == []


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"echo '{', '.join(CARD)}'", ([CARD], "")),
        ("echo 'Failed to initialize NVML'; exit 18", ([], "Failed to initialize NVML")),
    ],
)
def test_the_driver_is_asked_through_nvidia_smi(script, expected, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert ask_driver() == expected


def test_doctor_reports_versions_even_where_jax_cannot_start(cli, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "nothing")
    outcome = cli("doctor")
    assert outcome.code == 1
    assert version("jax") in outcome.out
    assert "unset JAX_PLATFORMS" in outcome.out


@pytest.mark.parametrize(("platforms", "problems"), [("cuda", 1), ("cuda,cpu", 0), ("", 0)])
def test_a_working_gpu_still_needs_the_cpu_for_callbacks(platforms, problems):
    working = replace(UNSEEN, devices=[("gpu", "A100")], settings={"JAX_PLATFORMS": platforms})
    found = [("pure_callback" in p.cause, p.remedy) for p in diagnose(working)]
    assert found == [(True, "export JAX_PLATFORMS=cuda,cpu")] * problems
