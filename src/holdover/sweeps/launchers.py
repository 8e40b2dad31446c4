"""Hydra's launchers by their own names and options, run on the engines that they wrap.

Their plugins supply the options. The plugins' own loops cannot run a stored plan, outlive a
killed worker or stop a queued job, so the engines are driven from here.
"""

import json
import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from holdover.config.compose import (
    PRIMARY,
    conf_folder,
    for_hydra,
    make_hydra,
    one_line_errors,
    resolving,
)
from holdover.errors import NO_GPU, UserError, blame
from holdover.runs.provenance import usable_cores
from holdover.sweeps import shares
from holdover.sweeps.job import Order, attempt
from holdover.sweeps.plan import Launcher, Plan
from holdover.sweeps.slots import Ended

_NAMES = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
_LOCAL = ("submitit_folder", "timeout_min", "cpus_per_task", "gpus_per_node", "stderr_to_stdout")
_USED = {"basic": (), "joblib": ("n_jobs",), "submitit_local": _LOCAL}  # Slurm uses all but two
_ONE_PROCESS = ("nodes", "tasks_per_node")
_WORDS = ("name", "partition", "qos", "comment", "constraint", "exclude", "gres", "account")
_log = logging.getLogger(__name__)


def hydra_for_sweeps(config_dir: Path | None) -> Hydra:
    """Gives the installed launchers our defaults. Hydra deprecates a file of the same name."""
    hydra, store = make_hydra(config_dir), ConfigStore.instance()
    for name in store.list("hydra/launcher"):
        if (ready := conf_folder() / "hydra" / "ready" / name).is_file():
            node = OmegaConf.merge(store.load(f"hydra/launcher/{name}").node, OmegaConf.load(ready))
            store.store(name, node, group="hydra/launcher")
    return hydra


def launcher_of(composed: DictConfig) -> Launcher:
    """The launcher as plain data, with the options that are set and have an effect."""
    node = composed.hydra.launcher
    name = _NAMES.get(str(node and node.get("_target_")).rpartition(".")[2])
    schema = OmegaConf.get_type(node)
    if name is None or schema in (dict, None):
        raise UserError(f"hydra/launcher: choose from {', '.join(_NAMES.values())}")
    with resolving(composed):
        options: Any = OmegaConf.to_container(node, resolve=True)
        written: Any = OmegaConf.to_container(node)
    defaults: Any = OmegaConf.to_container(OmegaConf.structured(schema))
    for key, value in written.items():
        used = key in _USED[name] if name in _USED else key not in (*_ONE_PROCESS, "_target_")
        is_default = key in defaults and value == defaults[key]
        if not (used or is_default):
            raise UserError(f"hydra.launcher.{key} has no use under {name} here; leave it out")
        if not used or value in (None, {}) or (is_default and key == "submitit_folder"):
            del options[key]
    return Launcher.model_validate({"name": name, "options": options})


def relaunched(stored: Launcher, overrides: Sequence[str]) -> Launcher:
    """The launcher for a resume. Composing it afresh also finds a missing extra."""
    hydra = hydra_for_sweeps(None)
    lines = for_hydra([f"hydra/launcher={stored.name}", *overrides], hydra)
    with one_line_errors():
        fresh = launcher_of(hydra.compose_config(PRIMARY, lines, RunMode.RUN))
    keys = {line.lstrip("+~").partition("=")[0] for line in overrides}
    if "hydra/launcher" in keys:
        return fresh
    changed = {key.split(".")[2] for key in keys}
    options = {key: value for key, value in stored.options.items() if key not in changed}
    options |= {key: value for key, value in fresh.options.items() if key in changed}
    return Launcher(name=stored.name, options=options)


def commands_in(launcher: Launcher) -> Iterator[str]:
    """The options that could put a command into a batch script: all but numbers and plain words."""
    for key, value in launcher.options.items():
        is_word = (key in _WORDS or key.startswith("mem_per_")) and str(value).isprintable()
        if not (key.isidentifier() and (is_word or isinstance(value, int | float))):
            yield f"hydra.launcher.{key}"


def check_launcher(launcher: Launcher, configs: Sequence[dict[str, Any]]) -> None:
    name, options = launcher.name, launcher.options
    for key in ("n_jobs", "cpus_per_task", "timeout_min", "array_parallelism"):
        value = options.get(key, 1)
        if not isinstance(value, int) or value == 0 or (value < 0 and key != "n_jobs"):
            raise UserError(f"hydra.launcher.{key}: must be a whole number from 1, not {value!r}")
    for key in ("deterministic", "threads"):
        values = sorted({json.dumps(config.get(key)) for config in configs})
        if name in ("basic", "joblib") and len(values) > 1:
            raise UserError(
                f"{key} holds for a whole process, and these jobs have {' and '.join(values)}; "
                f"add {key}={values[0]}, or hydra/launcher=submitit_local"
            )
    if name == "submitit_slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError(
            "hydra/launcher=submitit_slurm: there is no sbatch and srun here; "
            "log in to the cluster, or use hydra/launcher=joblib"
        )
    if name.startswith("submitit_"):
        from holdover.sweeps.cluster import make_executor

        with tempfile.TemporaryDirectory() as scratch, blame("hydra.launcher"):
            make_executor(name.removeprefix("submitit_"), options, Path(scratch))
    if name in ("joblib", "submitit_local"):
        _machine(launcher, configs)


def launch(plan: Plan, orders: Sequence[Order], sweep: Path, ended: Ended) -> None:
    """Runs the jobs. A signal makes them save, and then raises Interrupted."""
    options = plan.launcher.options
    match plan.launcher.name:
        case "basic":
            for order in orders:
                ended(order, attempt(order))
        case "joblib":
            from holdover.sweeps.pool import run_in_pool

            run_in_pool(orders, _shares(plan, orders), ended)
        case "submitit_local":
            from holdover.sweeps.cluster import run_locally

            run_locally(orders, _shares(plan, orders), options, sweep, ended)
        case "submitit_slurm":
            from holdover.sweeps.cluster import run_on_slurm

            run_on_slurm(orders, options, sweep, ended)


def _machine(launcher: Launcher, configs: Sequence[dict[str, Any]]) -> tuple[list[int], list[str]]:
    """The cores and GPUs to share out, if they are enough for one job."""
    devices, options = {config["device"] for config in configs}, launcher.options
    cores = usable_cores()
    cards = (
        [] if devices == {"cpu"} or options.get("gpus_per_node") == 0 else shares.visible_cards()
    )
    if "gpu" in devices and not cards:
        raise UserError(NO_GPU)
    for key, found in (("cpus_per_task", len(cores)), ("gpus_per_node", len(cards))):
        if options.get(key, 0) > found:
            raise UserError(f"hydra.launcher.{key}: jobs here can use {found}; ask for no more")
    return cores, cards


def _shares(plan: Plan, orders: Sequence[Order]) -> list[shares.Share]:
    options = plan.launcher.options
    cores, cards = _machine(plan.launcher, [order.config for order in orders])
    cores_each, cards_each = options.get("cpus_per_task"), options.get("gpus_per_node")
    room = min(len(cores) // (cores_each or 1), len(cards) // (cards_each or 1) or len(cores))
    wanted = options.get("n_jobs", -1)
    if min(wanted, plan.width) > room:
        _log.warning(
            "hydra.launcher.n_jobs: %d at a time, so that each job has a %s of its own",
            room,
            "GPU" if room == len(cards) else "core",
        )
    wanted = wanted if wanted > 0 else max(room + 1 + wanted, 1)  # joblib: -2 is all but one
    return [
        shares.Share(share.cores[:cores_each], share.cards[:cards_each])
        for share in shares.share_out(cores, cards, min(wanted, room, plan.width))[: len(orders)]
    ]
