"""Report versions and devices, and explain a GPU that JAX cannot see.

Exits with 1 if JAX does not work, if the machine has an NVIDIA GPU that JAX does not use, or if
JAX_PLATFORMS leaves out the CPU.
"""

import argparse

from holdover.errors import RunError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> None:
    from holdover.machine.doctor.diagnosis import diagnose, good_news
    from holdover.machine.doctor.examination import describe, examine

    machine = examine()
    print(describe(machine))
    problems = diagnose(machine)
    for problem in problems:
        print(f"\n{problem.cause}\n  {problem.remedy}", flush=True)
    if problems:
        raise RunError(f"found {len(problems)} problem{'s' * (len(problems) > 1)}")
    print(f"\n{good_news(machine)}")
