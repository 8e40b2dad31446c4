"""From the facts about a machine to what is wrong with it, and the command that mends that."""

import re
import shlex
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from holdover.machine.doctor.examination import Gpu, Machine

# The least driver and compute capability for each CUDA, from JAX's installation guide.
_NEEDS = {12: (525, 5.2), 13: (580, 7.5)}
_CHECKOUT = Path(__file__).resolve().parents[4]
_NEW_DRIVER = "sudo ubuntu-drivers install && sudo reboot  # on Ubuntu; else your system's own way"


class Problem(NamedTuple):
    cause: str
    remedy: str


def diagnose(machine: Machine) -> list[Problem]:
    if _accelerators(machine):
        return list(_cpu_problems(machine))
    has_gpu = machine.has_pci_gpu or machine.gpus or _is_driver_mismatched(machine)
    problems = list(_gpu_problems(machine)) if has_gpu else []
    if not machine.devices:
        return [_failure(machine), *problems]
    return problems or ([_unexplained(machine)] if has_gpu else [])


def good_news(machine: Machine) -> str:
    if kinds := _accelerators(machine):
        return f"All is well: JAX computes on {', '.join(kinds)}."
    return "All is well: JAX computes on the CPU, and no NVIDIA GPU was found."


def _accelerators(machine: Machine) -> list[str]:
    return [kind for platform, kind in machine.devices if platform != "cpu"]


def _cpu_problems(machine: Machine) -> Iterator[Problem]:
    platforms = machine.settings.get("JAX_PLATFORMS")
    if platforms and "cpu" not in platforms.split(","):
        cause = (
            f"JAX_PLATFORMS={platforms} leaves out cpu, so a step that calls back into Python "
            "(jax.pure_callback) will fail, such as hindsight replay with an environment's own "
            "compute_reward."
        )
        yield Problem(cause, f"export JAX_PLATFORMS={shlex.quote(f'{platforms},cpu')}")


def _failure(machine: Machine) -> Problem:
    error, settings = machine.jax_error, machine.settings
    if "JAX_PLATFORMS" in settings and "backend" in error.lower():
        remedy = "unset JAX_PLATFORMS"
    elif "XLA_FLAGS" in settings and "flag" in error.lower():
        remedy = "unset XLA_FLAGS"
    elif "SIGILL" in error or "AVX" in error:
        remedy = "use a processor with AVX, or on Apple silicon a Python built for arm64"
    elif "LD_LIBRARY_PATH" in settings and machine.gpus:
        remedy = "unset LD_LIBRARY_PATH"
    elif "jax" in machine.versions:
        remedy = _pip(f"install --force-reinstall {_jax(machine, _cudas(machine)[-1:])}")
    else:
        remedy = _pip(f"install {_project(machine, cuda=False)}")
    return Problem(f"JAX does not work: {error}", remedy)


def _gpu_problems(machine: Machine) -> Iterator[Problem]:
    if machine.system != "Linux":
        yield Problem("JAX's CUDA packages are for Linux only.", "wsl --install  # and work there")
        return
    yield from _driver_problems(machine)
    yield from _package_problems(machine)
    yield from _setting_problems(machine)


def _driver_problems(machine: Machine) -> Iterator[Problem]:
    if _is_driver_mismatched(machine):
        cause = "The NVIDIA driver was upgraded, and the kernel still runs the old one."
        yield Problem(cause, "sudo reboot")
    elif not machine.gpus:
        said = f"says: {machine.driver_error}" if machine.driver_error else "is not installed."
        cause = f"There is an NVIDIA GPU but no working driver; nvidia-smi {said}"
        yield Problem(cause, f"{_NEW_DRIVER}\n  docker run --gpus all ...  # in a container")
    elif unmet := _unmet_need(machine.gpus[0], 12):
        is_too_old = "capability" in unmet
        yield Problem(unmet, "holdover train device=cpu" if is_too_old else _NEW_DRIVER)
    elif _cudas(machine)[-1:] == [13] and (unmet := _unmet_need(machine.gpus[0], 13)):
        remove = _pip("uninstall jax-cuda13-plugin jax-cuda13-pjrt")
        yield Problem(unmet, f"{remove} && {_pip(f'install {_project(machine, cuda=True)}')}")


def _package_problems(machine: Machine) -> Iterator[Problem]:
    versions = machine.versions
    if not _cudas(machine):
        cause = "JAX is installed for the CPU only: it has no CUDA plugin."
        yield Problem(cause, _pip(f"install {_project(machine, cuda=True)}"))
    for cuda in _cudas(machine):
        for name in (f"jax-cuda{cuda}-plugin", f"jax-cuda{cuda}-pjrt"):
            found, wanted = versions.get(name, "missing"), versions.get("jaxlib", "missing")
            if found != wanted:
                cause = f"{name} is {found} and jaxlib is {wanted}; they must be the same."
                yield Problem(cause, _pip(f"install {_jax(machine, [cuda])}"))
                break


def _setting_problems(machine: Machine) -> Iterator[Problem]:
    visible = machine.settings.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and _hides_all(visible, machine):
        cause = f"CUDA_VISIBLE_DEVICES={shlex.quote(visible)} hides every GPU."
        yield Problem(cause, "unset CUDA_VISIBLE_DEVICES  # under Slurm, ask for one: --gpus=1")
    platforms = machine.settings.get("JAX_PLATFORMS")
    if platforms and not {"cuda", "gpu"} & set(platforms.split(",")):
        yield Problem(f"JAX_PLATFORMS={platforms} leaves out cuda.", "unset JAX_PLATFORMS")


def _unexplained(machine: Machine) -> Problem:
    cause = f"JAX passed over the GPU: {machine.jax_error or 'it gave no reason'}"
    if "LD_LIBRARY_PATH" in machine.settings:
        return Problem(cause, "unset LD_LIBRARY_PATH  # it can hide the CUDA that JAX came with")
    return Problem(cause, _pip(f"install --force-reinstall {_jax(machine, _cudas(machine)[-1:])}"))


def _is_driver_mismatched(machine: Machine) -> bool:
    return "version mismatch" in machine.driver_error


def _unmet_need(gpu: Gpu, cuda: int) -> str | None:
    driver, capability = _NEEDS[cuda]
    if re.fullmatch(r"\d+\.\d", gpu.capability) and float(gpu.capability) < capability:
        return (
            f"CUDA {cuda} needs compute capability {capability}; {gpu.name} has {gpu.capability}."
        )
    if (major := re.match(r"\d+", gpu.driver)) and int(major[0]) < driver:
        return f"CUDA {cuda} needs NVIDIA driver {driver} or newer; this one is {gpu.driver}."
    return None


def _hides_all(visible: str, machine: Machine) -> bool:
    """CUDA reads the list up to its first entry that is neither an index nor a UUID's start."""
    first = visible.partition(",")[0].strip()
    if first.isdecimal():
        return bool(machine.gpus) and int(first) >= len(machine.gpus)
    if first.startswith("GPU-"):
        return not any(gpu.uuid.startswith(first) for gpu in machine.gpus)
    return not first.startswith("MIG-")


def _cudas(machine: Machine) -> list[int]:
    names = machine.versions
    return [cuda for cuda in _NEEDS if any(name.startswith(f"jax-cuda{cuda}-") for name in names)]


def _jax(machine: Machine, cudas: list[int]) -> str:
    """A requirement for the JAX release that is installed, so that a repair upgrades nothing."""
    extra = "".join(f"[cuda{cuda}]" for cuda in cudas)
    pin = f"=={machine.versions['jax']}" if "jax" in machine.versions else ""
    return shlex.quote(f"jax{extra}{pin}")


def _project(machine: Machine, *, cuda: bool) -> str:
    """pip's argument for this checkout, or without one for the JAX that it would install."""
    if (_CHECKOUT / "pyproject.toml").is_file() and (_CHECKOUT / "src" / "holdover").is_dir():
        return f"-e {shlex.quote(str(_CHECKOUT) + '[cuda]' * cuda)}"
    return _jax(machine, [12] * cuda)


def _pip(arguments: str) -> str:
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        return f"{python} -m pip {arguments}"
    return f"uv pip {arguments} --python {python}"  # uv makes environments without pip
