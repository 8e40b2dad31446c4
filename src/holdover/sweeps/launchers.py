"""Hydra's launchers by their own names and options, run on the engines that they wrap.

Their plugins supply the options. The plugins' own loops cannot run a stored plan, outlive a
killed worker or stop a queued job, so the engines are driven from here.
"""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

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
from holdover.config.environment import revealed, with_lookups
from holdover.config.hydra_internals import Hydra
from holdover.core.team import check_shares
from holdover.errors import NO_GPU, UserError
from holdover.runs.provenance import usable_cores
from holdover.sweeps.job import Allocation, JobRequest, allocate, run_job, thaw, visible_gpus
from holdover.sweeps.plan import Launcher, SweepPlan
from holdover.sweeps.slurm import without_conflicts
from holdover.sweeps.supervisor import Launch, OnEnd

_NAMES = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
_LOCAL = ("submitit_folder", "timeout_min", "cpus_per_task", "gpus_per_node", "stderr_to_stdout")
_USED = {"basic": (), "joblib": ("n_jobs",), "submitit_local": _LOCAL}
_COUNTS = ("n_jobs", "cpus_per_task", "timeout_min", "array_parallelism", "nodes", "tasks_per_node")
_WORDS = ("name", "partition", "qos", "comment", "constraint", "exclude", "gres", "account")
_log = logging.getLogger(__name__)


def hydra_for_sweeps(config_dir: Path | None) -> Hydra:
    """A Hydra whose installed launchers have our defaults.

    They are merged in here because Hydra deprecates a file with the name of a plugin's config.
    """
    hydra, store = make_hydra(config_dir), ConfigStore.instance()
    for name in store.list("hydra/launcher"):
        if defaults := _our_defaults(name):
            node = OmegaConf.merge(store.load(f"hydra/launcher/{name}").node, defaults)
            store.store(name, node, group="hydra/launcher")
    return hydra


def _our_defaults(file_name: str) -> Any:
    path = conf_folder() / "hydra" / "ready" / file_name
    return OmegaConf.load(path) if path.is_file() else {}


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
    options = with_lookups({"launcher": options}, {"launcher": written})["launcher"]
    defaults: Any = OmegaConf.to_container(OmegaConf.structured(schema))
    for key, value in written.items():
        used = key in _USED[name] if name in _USED else key != "_target_"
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


def _revealed(launcher: Launcher) -> dict[str, Any]:
    """The options with the text of each `${oc.env:NAME}`, which the plan does not hold."""
    (options,) = revealed(
        {"hydra.launcher": launcher.options | {"_target_": launcher.name}}
    ).values()
    return {key: options[key] for key in launcher.options}


def commands_in(launcher: Launcher) -> Iterator[str]:
    """The options that could put a command into a batch script: all but numbers and plain words."""
    for key, value in launcher.options.items():
        is_plain = str(value).isprintable() and "${" not in str(value)
        is_word = (key in _WORDS or key.startswith("mem_per_")) and is_plain
        if not (key.isidentifier() and (is_word or isinstance(value, int | float))):
            yield f"hydra.launcher.{key}"


def check_launcher(launcher: Launcher, configs: Sequence[dict[str, Any]], sweep: Path) -> None:
    """Refuses a launcher that could not run jobs with these configs in this folder."""
    name, options = launcher.name, _revealed(launcher)
    for key in _COUNTS:
        value = options.get(key, 1)
        if not isinstance(value, int) or value == 0 or (value < 0 and key != "n_jobs"):
            raise UserError(f"hydra.launcher.{key}: must be a whole number from 1, not {value!r}")
    for key in ("deterministic", "threads"):
        values = sorted({json.dumps(config.get(key)) for config in configs})
        if name in ("basic", "joblib") and len(values) > 1:
            raise UserError(
                f"{key} holds for a whole process, and these jobs have {' and '.join(values)}; "
                "give each a process of its own with hydra/launcher=submitit_local"
            )
    _check_processes(name, options, configs)
    if name == "submitit_slurm" and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise UserError(
            "hydra/launcher=submitit_slurm: there is no sbatch, srun and squeue here; "
            "log in to the cluster, or use hydra/launcher=joblib"
        )
    if name.startswith("submitit_"):
        from holdover.sweeps.cluster import check_executor

        options = _for_sbatch(options) if name == "submitit_slurm" else options
        check_executor(name.removeprefix("submitit_"), options, sweep)
    if name in ("joblib", "submitit_local"):
        _resources(launcher, configs)


def _check_processes(name: str, options: dict[str, Any], configs: Sequence[dict[str, Any]]) -> None:
    are_distributed = [config.get("distributed") for config in configs]
    if any(are_distributed) and name != "submitit_slurm":
        raise UserError(
            f"distributed: {name} gives a job one process; set it to false, or use "
            "hydra/launcher=submitit_slurm with hydra.launcher.nodes or tasks_per_node"
        )
    if (count := _processes(options)) > 1 and not all(are_distributed):
        raise UserError(
            f"hydra.launcher.nodes and tasks_per_node give each job {count} processes, which "
            "would all train the same run; add distributed=true, or leave them at 1"
        )
    for config in configs if count > 1 else ():  # A job would find this only after the queue.
        check_shares(count, batch_size=config["batch_size"], devices=config.get("devices") or 0)


def _processes(options: dict[str, Any]) -> int:
    return options.get("nodes", 1) * options.get("tasks_per_node", 1)


def open_launcher(plan: SweepPlan, sweep: Path) -> AbstractContextManager[Launch]:
    """Gives the function that runs jobs. Workers that can be reused last as long as the block."""
    options = _revealed(plan.launcher)
    match plan.launcher.name:
        case "basic":
            return _in_this_process()
        case "joblib":
            from holdover.sweeps.pool import worker_pool

            return worker_pool(_allocations(plan))
        case "submitit_local":
            from holdover.sweeps.cluster import run_locally

            return nullcontext(partial(run_locally, _allocations(plan), options, sweep))
        case "submitit_slurm":
            from holdover.sweeps.arrays import run_on_slurm

            is_secret = options != plan.launcher.options
            return nullcontext(partial(run_on_slurm, _for_sbatch(options), is_secret, sweep))


def withdraw_jobs(launcher: Launcher, sweep: Path) -> None:
    """Ends the jobs that an earlier command has left with Slurm, since they have the old plan."""
    if launcher.name == "submitit_slurm" and shutil.which("squeue"):  # It may be on a laptop now.
        from holdover.sweeps.arrays import withdraw

        withdraw(sweep)


@contextmanager
def _in_this_process() -> Iterator[Launch]:
    try:
        yield _run_here
    finally:
        thaw()


def _run_here(requests: Sequence[JobRequest], on_end: OnEnd) -> None:
    for request in requests:
        on_end(request, run_job(request))


def _for_sbatch(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with what a job needs to get its cores and to carry on after its slice."""
    options = without_conflicts(options, _our_defaults("submitit_slurm.yaml"))
    extra = options.get("additional_parameters", {})
    if not {"no-requeue", "no_requeue"} & extra.keys():  # A cluster may forbid it by default.
        options["additional_parameters"] = {"requeue": True} | extra
    if {"signal_delay_s", "timeout_min"} <= options.keys():  # A short slice keeps half its time.
        options["signal_delay_s"] = min(options["signal_delay_s"], 30 * options["timeout_min"])
    if _processes(options) > 1 and "cpus_per_task" in options:  # Some sruns do not inherit it.
        options.setdefault("srun_args", [f"--cpus-per-task={options['cpus_per_task']}"])
    return options


def _resources(
    launcher: Launcher, configs: Sequence[dict[str, Any]]
) -> tuple[list[int], list[str]]:
    """The cores and GPUs to divide among the workers, if they are enough for one job."""
    devices, options = {config.get("device") for config in configs}, launcher.options
    needs_no_gpu = devices == {"cpu"} or options.get("gpus_per_node") == 0
    cores, gpus = usable_cores(), [] if needs_no_gpu else visible_gpus()
    if "gpu" in devices and not gpus:
        raise UserError(NO_GPU)
    for key, found in (("cpus_per_task", len(cores)), ("gpus_per_node", len(gpus))):
        if options.get(key, 0) > found:
            raise UserError(f"hydra.launcher.{key}: jobs here can use {found}; ask for no more")
    return cores, gpus


def _allocations(plan: SweepPlan) -> list[Allocation]:
    options = plan.launcher.options
    cores, gpus = _resources(plan.launcher, [job.config for job in plan.jobs])
    cores_each, gpus_each = options.get("cpus_per_task"), options.get("gpus_per_node")
    room = min(len(cores) // (cores_each or 1), len(gpus) // (gpus_each or 1) or len(cores))
    wanted = options.get("n_jobs", -1)
    if min(wanted, plan.width) > room:
        _log.warning(
            "hydra.launcher.n_jobs: %d at a time, so that each job has a %s of its own",
            room,
            "GPU" if room == len(gpus) else "core",
        )
    if wanted < 0:  # As in joblib, -1 means all and -2 all but one.
        wanted = max(room + 1 + wanted, 1)
    return [
        Allocation(each.cores[:cores_each], each.gpus[:gpus_each])
        for each in allocate(cores, gpus, min(wanted, room, plan.width))
    ]
