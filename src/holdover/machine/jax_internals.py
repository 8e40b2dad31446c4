"""All that Holdover takes from JAX's private API. Check this module when JAX is upgraded."""

import atexit
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import jax
from jax._src import compilation_cache, compiler, distributed, hardware_utils, xla_bridge
from jax._src.lib import _jax

BACKEND_LOG = xla_bridge.logger

backends_are_initialized = xla_bridge.backends_are_initialized
decompress_executable = compilation_cache.decompress_executable
_get_compile_options = compiler.get_compile_options


def compile_with(**flags: bool) -> None:
    """Overrides XLA's flags for all that is compiled from now on, and forgets what was before."""

    def get_compile_options(*arguments: Any, **named: Any) -> Any:
        options = _get_compile_options(*arguments, **named)
        options.env_option_overrides = [*options.env_option_overrides, *flags.items()]
        return options

    compiler.get_compile_options = get_compile_options
    jax.clear_caches()


def start_cpu_backend() -> None:
    """Starts JAX without importing a plugin, since CUDA's opens the driver as it is imported."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    xla_bridge._plugins_registered = True
    jax.config.update("jax_platforms", "cpu")
    try:
        xla_bridge.backends()
    finally:
        jax.config.update("jax_platforms", platforms)


def add_gpu_backend() -> None:
    """Starts what `start_cpu_backend` left out. Arrays that are on the CPU stay valid."""
    xla_bridge._plugins_registered = False
    xla_bridge.backends()  # This imports the plugins, and starts none now that the CPU runs.
    allowed = jax.config.jax_platforms or "gpu"  # type: ignore[attr-defined]
    wanted = {p for name in allowed.split(",") for p in xla_bridge.expand_platform_alias(name)}
    for platform in xla_bridge.expand_platform_alias("gpu"):
        is_absent = platform == "cuda" and not hardware_utils.has_visible_nvidia_gpu()
        if platform in wanted and platform in xla_bridge._backend_factories and not is_absent:
            backend = xla_bridge._init_backend(platform)
            xla_bridge._backends[platform] = xla_bridge._default_backend = backend
            xla_bridge.get_backend.cache_clear()  # type: ignore[attr-defined]
            jax.clear_caches()


def use_gloo_on(host: str) -> None:
    """Has the CPU's collectives listen on this address, and not on that of the machine's name."""

    def start_gloo() -> Any:
        # Gloo's thread inherits this policy, under which it interrupts no other thread. Otherwise
        # it takes the core from one that holds its lock, and spins until its time is up.
        with suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        client: Any = distributed.global_state.client
        return _jax.make_gloo_tcp_collectives(client, hostname=host)

    def make_client() -> Any:
        with ThreadPoolExecutor(1) as thread:
            return xla_bridge.make_cpu_client(thread.submit(start_gloo).result())

    xla_bridge.register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)


def skip_distributed_shutdown() -> None:
    """At its exit, a process would wait five minutes for its peers, and abort if one is dead."""

    def forget() -> None:
        state = distributed.global_state
        for held in state.client, state.service:  # Their destructors would wait too.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
        state.client = state.service = None

    atexit.register(forget)  # It runs before JAX's own, which was registered earlier.


def backend_errors() -> list[str]:
    """Why JAX passed over a GPU's backend without raising."""
    platforms = xla_bridge.expand_platform_alias("gpu")
    return [error for name, error in xla_bridge._backend_errors.items() if name in platforms]
