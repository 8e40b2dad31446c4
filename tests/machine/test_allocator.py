import os
import platform
import subprocess
import sys

import pytest

from holdover.machine.process import keep_freed_memory

PROGRAM = """
import resource, sys, threading
from holdover.machine.process import keep_freed_memory

def work():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        b"x" * int(sys.argv[1])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

print(keep_freed_memory())
threading.Thread(target=work).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("size", [100_000_000, 760_000_000], ids=["a ConvNet", "a ResNet-18"])
def test_a_thread_gets_its_freed_scratch_back_without_page_faults(size):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC", "GLIBC"))}
    command = [sys.executable, "-c", PROGRAM, str(size)]
    applied, faults = subprocess.check_output(command, env=environment, text=True).split()
    if applied == "False" and platform.libc_ver()[1] < "2.35":
        pytest.skip("this glibc caps the threshold")
    assert int(faults) < 40  # 100 MB of new memory are 24,414 pages, or 48 huge ones.


def test_the_users_own_setting_wins(monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "2")
    assert keep_freed_memory() is False
