"""Running whole commands, as a user would, and measuring them."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

HOLDOVER = Path(sys.executable).with_name("holdover")
PEERS = Path(__file__).parents[1] / "benchmarks" / "peers"
_CACHE = tempfile.TemporaryDirectory()


class Measured(NamedTuple):
    seconds: float
    peak_mb: int
    out: str
    cpu_seconds: float


def measure(*command: object, stop_after: float = 1e6, cache: str = _CACHE.name) -> Measured:
    """A script starts with an empty cache of data and compiled code, as a new installation does."""
    with tempfile.TemporaryFile("w+") as out:
        env = os.environ | {"HOLDOVER_CACHE": cache}
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=out, env=env)
        timer = threading.Timer(stop_after, process.terminate)
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode and seconds < stop_after:
            raise SystemExit(f"{' '.join(map(str, command))} ended with {process.returncode}")
        out.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        peak_mb, cpu_seconds = round(usage.ru_maxrss * unit / 1e6), usage.ru_utime + usage.ru_stime
        return Measured(round(seconds, 2), peak_mb, out.read(), round(cpu_seconds, 2))


def on_each_core(work: Callable[[list[str], Any], Any], jobs: Iterable[Any]) -> list[Any]:
    """`work(pinned, job)` for each job, where `pinned` starts a command on a core of its own."""
    free: SimpleQueue[int] = SimpleQueue()
    for core in (cores := os.sched_getaffinity(0)):
        free.put(core)

    def on_a_free_core(job: Any) -> Any:
        core = free.get()
        try:
            return work(["taskset", "--cpu-list", str(core)], job)
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(cores)) as pool:
        return list(pool.map(on_a_free_core, jobs))


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1)


class Peer:
    """A script in peers/ that stays alive, and answers each line with one of JSON."""

    def __init__(self, python: str, script: str, env: dict[str, str] | None = None) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [python, str(PEERS / script)]
        self._process = subprocess.Popen(command, env=os.environ | (env or {}), **pipes)

    def ask(self, *words: object) -> Any:
        print(*words, file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise SystemExit("the peer stopped; did its interpreter get peers/requirements.txt?")
        return json.loads(reply)

    def close(self) -> None:
        self._process.communicate()
