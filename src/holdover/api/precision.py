"""What `precision=auto` becomes.

On a CPU no count of parameters or operations tells which precision is faster, since bf16 speeds up
products and slows down much else. So the training step is timed in both.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import jax

from holdover.core.jaxprs import nested
from holdover.core.task import Task, Workload
from holdover.data.cache import entry_name, locked
from holdover.data.files import cache_folder
from holdover.errors import UserError, blame, without_warnings
from holdover.machine.bench.measure import speedup
from holdover.machine.devices import Device, Precision, has_bf16
from holdover.report.progress import say
from holdover.runs.provenance import cpu_model
from holdover.tasks.spec import Setup

Build = Callable[[Precision], Setup]

_PRODUCTS = ("dot_general", "conv_general_dilated")
_LEAST_GAIN = 1.02  # A smaller one may be noise, and is not worth the rounding.


def faster_precision(
    device: Device, known: Callable[[], Precision | None], build: Build
) -> Precision:
    """`known` asks the task, and `build` makes one that is only tried."""
    if not has_bf16(device):
        return "fp32"
    if answer := known():
        return answer
    try:
        with _trial(build, "bf16") as task:
            if device.platform != "cpu":
                return "bf16"
            half = _workload(task)
    except UserError:
        # A module may have no `dtype`, or a step may not compile as a whole. If it was a mistake
        # in the config, the run's own build reports it.
        return "fp32"
    return _faster(half, build)


@contextmanager
def _trial(build: Build, precision: Precision) -> Iterator[Task]:
    """The run's own build gives the warnings."""
    with without_warnings("holdover"), blame("task"), closing(build(precision).task) as task:
        yield task


def _workload(task: Task) -> Workload:
    # The step donates its state, whose first arrays the user's program may still hold.
    work = task.workload(jax.tree.map(copy.copy, task.init(0)))
    work.step.eval_shape(*work.arguments)
    return work


def _faster(half: Workload, build: Build) -> Precision:
    """The first timing is kept, so that later seeds and the jobs beside them choose alike."""
    folder = cache_folder() / "precision" / _key(half)
    with locked(folder, "timing the same step"):
        for precision in "fp32", "bf16":
            if (folder / precision).exists():
                return precision
        say("Timing the step in fp32 and in bf16. Later runs of this network reuse the answer.")
        with _trial(build, "fp32") as task:
            full = _workload(task)
        gain = speedup(half, over=full)
        faster: Precision = "bf16" if gain >= _LEAST_GAIN else "fp32"
        say(f"bf16 is {gain:.2f} times as fast, so precision=auto takes {faster}.")
        (folder / faster).touch()
        return faster


def _key(work: Workload) -> str:
    """Steps with the same products share a key, so a sweep over a rate has one precision."""
    products = sorted(
        f"{equation.primitive.name}{[atom.aval for atom in equation.invars]}"
        for jaxpr in nested(work.step.trace(*work.arguments).jaxpr)
        for equation in jaxpr.eqns
        if equation.primitive.name in _PRODUCTS
    )
    return entry_name(cpu_model(), jax.__version__, products)
