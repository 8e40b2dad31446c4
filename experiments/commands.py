"""Running whole commands, as a user would, and measuring them."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HOLDOVER = Path(sys.executable).with_name("holdover")
PEERS = Path(__file__).parent / "peers"


class Measured(NamedTuple):
    seconds: float
    peak_mb: int
    out: str


def measure(*command: object) -> Measured:
    with tempfile.TemporaryFile("w+") as out:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} ended with {process.returncode}")
        out.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        return Measured(round(seconds, 2), round(usage.ru_maxrss * unit / 1e6), out.read())
