"""Runs a `holdover` command in a process of its own, forked from one that has done the imports."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

import crashes  # noqa: F401  (It tells the fork server what to import.)

from holdover.cli import main

_context = multiprocessing.get_context("forkserver")


def _child(arguments, first, pipe):
    for stream in sys.stdout, sys.stderr:
        os.dup2(pipe.fileno(), stream.fileno())
    exec(first, {})
    sys.exit(main(arguments))


@contextmanager
def started(*arguments, first=""):
    """Gives the process and a file of what it prints. `first` is Python source to run before."""
    ours, theirs = _context.Pipe(duplex=False)
    job = _context.Process(target=_child, args=([*map(str, arguments)], first, theirs))
    job.start()
    theirs.close()
    try:
        with ours, os.fdopen(ours.fileno(), closefd=False) as said:
            yield job, said
    finally:
        job.kill()
        job.join()


def finished(*arguments, first=""):
    """The exit status and the output of a command, which must show no traceback."""
    with started(*arguments, first=first) as (job, file):
        said = file.read()
        job.join()
    assert "Traceback" not in said, said
    return job.exitcode, said
