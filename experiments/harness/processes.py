"""Starting the processes of one `distributed=true` run by hand, on loopback."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple


class Ended(NamedTuple):
    code: int
    out: str
    err: str


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def together(commands: Sequence[Sequence[object]], timeout: float = 600) -> list[Ended]:
    """Runs each command as the process of its number. None outlives the call."""
    shared = dict.fromkeys(
        ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"), free_address()
    )
    shared["HOLDOVER_PROCESS_COUNT"] = str(len(commands))
    with ExitStack() as stack:
        started = []
        for index, command in enumerate(commands):
            out, err = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            env = os.environ | shared | {"HOLDOVER_PROCESS_INDEX": str(index)}
            process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=env)
            stack.enter_context(process)
            stack.callback(process.kill)
            started.append((process, out, err))
        ended = []
        for process, out, err in started:
            code = process.wait(timeout)
            out.seek(0)
            err.seek(0)
            ended.append(Ended(code, out.read(), err.read()))
        return ended
