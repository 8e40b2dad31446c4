"""Compiles each task's step for an H100 that is not there, and prints what the code calls.

test_cuda.py runs this where JAX's CUDA plugin can be imported and the small runs' data is at hand.
"""

import json
import re
import sys
from importlib.resources import files

import jax
from harness.step_timing import task_of
from jax.experimental.topologies import get_topology_desc
from jax.sharding import SingleDeviceSharding
from jax_plugins import xla_cuda12


def h100():
    """The plugin's library describes several cards, each as text that ends with its name."""
    library = (files(xla_cuda12) / "xla_cuda_plugin.so").read_bytes()
    name = b'device_description_str: "NVIDIA H100 80GB HBM3"'
    end = library.index(name) + len(name)
    description = library[library.rindex(b"gpu_device_info {", 0, end) : end].decode()
    jax.devices("cpu")  # Starting any backend registers the plugins.
    return get_topology_desc("h100", "cuda", target_config=description, topology="1x1x1").devices[0]


def compiled_text(settings, device):
    task = task_of(*settings)
    work, there = task.workload(task.init(0)), SingleDeviceSharding(device)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there),
        jax.eval_shape(lambda: work.arguments),
    )
    step = jax.jit(work.step.__wrapped__, donate_argnums=0)  # Its own jit is tied to the CPU.
    return step.lower(*shapes).compile().as_text()


if __name__ == "__main__":
    device = h100()
    for settings in json.loads(sys.argv[1]):
        targets = re.findall(r'custom_call_target="(.+?)"', compiled_text(settings, device))
        print(json.dumps(sorted(set(targets))), flush=True)
