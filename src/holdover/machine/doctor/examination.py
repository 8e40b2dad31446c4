"""The facts about a machine: packages, what the driver sees and what JAX sees."""

import json
import os
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from holdover.report.tables import table
from holdover.runs.provenance import cpu_model, usable_cores, versions

PCI = Path("/sys/bus/pci/devices")
_SETTINGS = ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "LD_LIBRARY_PATH", "XLA_FLAGS")
_TIMEOUT = 120  # seconds; a broken driver can hang whatever asks it
# A GPU can be listed and still fail at its first use of cuBLAS or cuDNN.
_TRIAL = """
import json, jax, jax.numpy as jnp
x = jnp.ones((1, 1, 8, 8))
jax.block_until_ready((x @ x, jax.lax.conv(x, x, (1, 1), "SAME")))
print(json.dumps([[device.platform, device.device_kind] for device in jax.local_devices()]))
"""


class Gpu(NamedTuple):
    name: str
    driver: str
    uuid: str
    used: str
    total: str
    capability: str = ""


@dataclass(frozen=True)
class Machine:
    versions: Mapping[str, str]  # of Python, the main packages and JAX's CUDA plugins
    settings: Mapping[str, str] = field(default_factory=dict)
    system: str = "Linux"
    has_pci_gpu: bool = False  # whether an NVIDIA GPU is on the PCI bus, even without a driver
    gpus: Sequence[Gpu] = ()  # as nvidia-smi lists them
    driver_error: str = ""
    devices: Sequence[Sequence[str]] = ()  # JAX's (platform, kind); none where it failed
    jax_error: str = ""  # why it failed, or why it passed over a GPU


def examine() -> Machine:
    gpus, driver_error = ask_driver()
    devices, jax_error = ask_jax()
    return Machine(
        versions() | _plugins(),
        {name: os.environ[name] for name in _SETTINGS if name in os.environ},
        platform.system(),
        _has_pci_gpu(),
        gpus,
        driver_error,
        devices,
        jax_error,
    )


def ask_driver() -> tuple[list[Gpu], str]:
    """The GPUs that nvidia-smi lists, or else its complaint. Both are empty if it is absent."""
    fields = "name,driver_version,uuid,memory.used,memory.total"
    for query in (f"{fields},compute_cap", fields):  # an old driver knows no compute_cap
        try:
            code, out, err = _run(["nvidia-smi", f"--query-gpu={query}", "--format=csv,noheader"])
        except FileNotFoundError:
            return [], ""
        rows = [line.split(", ") for line in out.splitlines()]
        gpus = [Gpu(*row) for row in rows if len(row) == len(query.split(","))]
        if code == 0 and gpus:
            return gpus, ""
    return [], f"{out}\n{err}".strip().partition("\n")[0] or "it lists no GPU"


def ask_jax() -> tuple[list[list[str]], str]:
    """JAX's devices and its complaint, from another process, since a broken JAX may crash."""
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    code, out, err = _run([sys.executable, "-P", "-c", _TRIAL], env)
    lines = [line.strip() for line in err.splitlines() if line.strip()]
    raised = [line for line in lines if re.match(r"[\w.]*(Error|Exception): ", line)]
    if code == 0:
        return json.loads(out.splitlines()[-1]), "".join(raised[-1:])
    ending = [f"killed by {signal.Signals(-code).name}"] if code < 0 else []
    return [], "; ".join(ending + (raised or lines)[-1:]) or f"exit status {code}"


def describe(machine: Machine) -> str:
    gpus = [
        ("gpu", f"{gpu.name}, driver {gpu.driver}, {gpu.used} of {gpu.total} in use")
        for gpu in machine.gpus
    ]
    devices = ", ".join(kind for _, kind in machine.devices)
    rows = [
        *machine.versions.items(),
        ("system", f"{machine.system} {platform.machine()}"),
        ("cpu", f"{cpu_model()}, {len(usable_cores())} usable cores"),
        *(gpus or [("gpu", "none that nvidia-smi lists")]),
        *((name, value or "(empty)") for name, value in machine.settings.items()),
        ("JAX sees", devices or "nothing"),
    ]
    return table(rows, "<<")


def _run(command: Sequence[str], env: Mapping[str, str] | None = None) -> tuple[int, str, str]:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=env, timeout=_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return 1, "", f"no answer in {_TIMEOUT} s"
    except FileNotFoundError:
        raise
    except OSError as error:
        return 1, "", str(error)
    return done.returncode, done.stdout, done.stderr


def _plugins() -> dict[str, str]:
    found = {}
    for name in (f"jax-cuda{cuda}-{part}" for cuda in (12, 13) for part in ("plugin", "pjrt")):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _has_pci_gpu() -> bool:
    """NVIDIA is vendor 0x10de, and display controllers are class 0x03."""
    with suppress(OSError):
        return any(
            (slot / "vendor").read_text().strip() == "0x10de"
            and (slot / "class").read_text().startswith("0x03")
            for slot in PCI.iterdir()
        )
    return False
