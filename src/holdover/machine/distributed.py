"""`distributed=true`: making the devices of several processes one JAX, by `jax.distributed`."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax

from holdover.core.team import Team
from holdover.errors import RunError, UserError
from holdover.machine import devices, jax_internals, peers

# The team notices a death at once. JAX's own check would end in an abort and a page of C++.
_NEVER_SECONDS = 10**8
_joined_as: list[tuple[int, int]] = []  # JAX joins once, and later runs of the process share that.


@contextmanager
def joined(place: peers.Place | None, *, gpu: bool) -> Iterator[Team]:
    """The processes of the run. Call it before JAX starts, which then sees the devices of all.

    Args:
        place: None for a run of one process.
        gpu: Whether the run may use GPUs, of which each process then takes its own.
    """
    if place is None or place.count == 1:
        yield Team()
        return
    team, own_host = peers.meet(place)
    with team.together():
        if _joined_as != [(place.index, place.count)]:
            _initialize(team, place, own_host, _own_cards(team) if gpu else None)
            _joined_as.append((place.index, place.count))
        yield team


def siblings_by_process() -> list[list[devices.Device]]:
    """Each process's devices of the same kind as the default one."""
    platform = devices.siblings()[0].platform
    return [jax.local_devices(n, platform) for n in range(jax.process_count(platform))]


def first_step(team: Team, step: Any, *arguments: Any) -> Any:
    """Calls a jitted step that spans the processes, once all of them have compiled it.

    The first call connects their devices, and gives up on a peer that is 30 s late.
    """
    program = step.lower(*arguments).compile().runtime_executable()
    # On the CPU, a message carries its program's fingerprint, and no other program ever takes it.
    is_cpu = devices.siblings()[0].platform == "cpu"
    if len(set(team.gather(program.fingerprint if is_cpu else None))) > 1:
        raise RunError(
            "distributed: the processes have compiled different steps; give them the same kind of "
            "CPU and the same XLA_FLAGS, and let the loss depend on nothing that differs among them"
        )
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)  # Gloo announces each connection there.
        return jax.block_until_ready(step(*arguments))
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def cards_for(index: int, views: Sequence[Sequence[Any]]) -> list[int] | None:
    """Processes that see the same cards divide them. None means that there is nothing to divide.

    Args:
        index: The process's number.
        views: For each process, its machine's name and the names of the cards that it sees.
    """
    host, cards = views[index]
    sharing = [number for number, view in enumerate(views) if view == views[index]]
    if not cards or len(sharing) == 1:
        return None
    each = len(cards) // len(sharing)
    if not each:
        raise UserError(
            f"distributed: {len(sharing)} processes on {host} have {len(cards)} GPU(s) between "
            "them; give each its own, start fewer, or use device=cpu"
        )
    return list(range(len(cards)))[sharing.index(index) * each :][:each]


def _own_cards(team: Team) -> list[int] | None:
    views = team.gather([socket.gethostname(), _visible_cards()])
    return cards_for(team.index, views)


def _visible_cards() -> list[str]:
    """Slurm may call each task's own card number 0, so a name includes the driver's own list."""
    is_chosen = "JAX_LOCAL_DEVICE_IDS" in os.environ or os.getenv("JAX_PLATFORMS") == "cpu"
    if is_chosen or not (shutil.which("nvidia-smi") and importlib.util.find_spec("jax_plugins")):
        return []
    answer = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True)
    present = [line for line in answer.stdout.splitlines() if line.startswith("GPU ")]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None or not present:
        return present
    return [f"{name} of {present}" for name in listed.split(",") if name not in ("", "-1")]


def _initialize(team: Team, place: peers.Place, own_host: str, cards: list[int] | None) -> None:
    if jax_internals.backends_are_initialized() or jax.distributed.is_initialized():
        raise UserError(
            "distributed: JAX has already started in this process, and can no longer join others; "
            "train before anything else computes with JAX"
        )
    if peers.is_loopback(own_host):
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    host, port = team.from_leader(lambda: _free_address(place.bind_address[0]))
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    jax.config.update("jax_check_proxy_envs", False)  # No proxy comes before a Unix socket.
    # The Python stack would count in a step's fingerprint, and the leader's is not the others'.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    with _relay_to((own_host if team.leads else place.address[0], port)) as relay:
        jax.distributed.initialize(
            relay,
            place.count,
            place.index,
            cards,
            cluster_detection_method="deactivate",  # It would ask a cloud's metadata server.
            coordinator_bind_address=peers.as_text((host, port)),
            heartbeat_timeout_seconds=_NEVER_SECONDS,
        )
    jax_internals.use_gloo_on(own_host)
    jax_internals.skip_distributed_shutdown()


def _free_address(host: str) -> list[Any]:
    with peers.listen((host, 0)) as server:
        return list(server.getsockname()[:2])


@contextmanager
def _relay_to(coordinator: peers.Address) -> Iterator[str]:
    """An address that leads to the coordinator, and merely falls silent when that has gone.

    JAX aborts a process whose connection to the coordinator closes, before it can say why.
    """

    def relay() -> None:
        near = server.accept()[0]
        far = peers.connect(coordinator, time.monotonic() + peers.SECONDS_TO_MEET)
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_copy, args=(far, near), daemon=True).start()
        _copy(near, far)
        threading.Event().wait()  # The sockets would close with this function.

    # The path of a socket may have about 100 bytes, and a job's TMPDIR can be longer.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/coordinator")
        server.listen()
        threading.Thread(target=relay, daemon=True).start()
        yield f"unix:{server.getsockname()}"


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
