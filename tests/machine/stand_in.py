"""A process whose JAX finds a stand-in for the CUDA plugin, and tells what that plugin saw."""

import json
import logging
import os
import sys

import jax
from jax._src import hardware_utils, xla_bridge

seen = {"imported": False, "started": None, "warnings": []}


def start_backend():
    seen["started"] = {name: value for name, value in os.environ.items() if "XLA" in name}
    if os.environ.get("STAND_IN") == "full":
        raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY")
    return xla_bridge.make_cpu_client()


def initialize():
    """JAX calls this in each module of the package `jax_plugins`."""
    seen["imported"] = True
    if os.environ.get("STAND_IN") == "old":
        raise RuntimeError("cuDNN is too old")
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    xla_bridge.register_backend_factory("cuda", start_backend, priority=400, fail_quietly=False)


def is_on_gpu(device):
    return "cuda" in xla_bridge._backends and device in jax.devices("cuda")


def run(scenario):
    """Runs Python source in a fresh fork, and prints what was seen."""
    if os.fork() == 0:
        from holdover import UserError

        (handler := logging.Handler()).emit = lambda r: seen["warnings"].append(r.getMessage())
        logging.getLogger().addHandler(handler)
        try:
            exec(scenario, globals())
        except UserError as error:
            seen["refusal"] = str(error)
        except BaseException as error:
            seen["crash"] = repr(error)
        print(json.dumps(seen), flush=True)
        os._exit(0)
    os.wait()


def serve():
    """Imports once, which is most of a scenario's time, and then runs one for each line read."""

    for line in sys.stdin:
        run(json.loads(line))
