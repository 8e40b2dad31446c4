"""The `holdover` command. Each subcommand is a function, whose docstring is its help.

They import the API only when they are called, so that `--help` answers at once.
"""

import argparse
import inspect
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from holdover.cli import applying, compare, machine, training, weights
from holdover.errors import Interrupted, RunError, UserError, advice_on_memory, printable, suggest


class _Command(NamedTuple):
    run: Callable[[argparse.Namespace], None]
    add_arguments: Callable[[argparse.ArgumentParser], None] = lambda parser: None


_COMMANDS = {
    "train": _Command(training.train, training.train_arguments),
    "resume": _Command(training.resume, training.resume_arguments),
    "status": _Command(training.status, training.status_arguments),
    "eval": _Command(applying.evaluate, applying.evaluate_arguments),
    "predict": _Command(applying.predict, applying.predict_arguments),
    "sample": _Command(applying.sample, applying.sample_arguments),
    "export": _Command(weights.export, weights.export_arguments),
    "inspect": _Command(weights.inspect, weights.inspect_arguments),
    "compare": _Command(compare.run, compare.add_arguments),
    "import-darknet": _Command(weights.import_darknet, weights.import_darknet_arguments),
    "import-diffusers": _Command(weights.import_diffusers, weights.import_diffusers_arguments),
    "bench": _Command(machine.bench, machine.bench_arguments),
    "doctor": _Command(machine.doctor),
}
# These keep their compiled code on the disk. `bench` does not, because it times the compilation.
_COMPILING = ("train", "resume", "eval", "predict", "sample")


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 2 for a user's mistake, 1 for a run that failed, and 128 + n for signal n."""
    warnings = logging.StreamHandler(_CurrentStderr())
    warnings.setFormatter(_OneLine())
    log = logging.getLogger("holdover")
    log.addHandler(warnings)
    log.propagate = False  # The root logger has a handler from absl, which would repeat lines.
    try:
        _dispatch(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:  # as in `holdover inspect RUN | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # This is 128 + SIGPIPE, a name that Windows lacks.
    except (UserError, RunError, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print("error:", *map(printable, str(error).split()), file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.signum if isinstance(stop, Interrupted) else signal.SIGINT)
    finally:
        log.removeHandler(warnings)
        log.propagate = True
    return 0


@advice_on_memory()
def _dispatch(argv: Sequence[str]) -> None:
    parser = _Parser(
        prog="holdover",
        description="Train, resume and compare JAX runs.",
        epilog="`holdover COMMAND --help` tells more.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (run, add_arguments) in _COMMANDS.items():
        description = inspect.getdoc(run) or ""
        summary = description.partition("\n")[0]
        command = commands.add_parser(
            name,
            help=summary.replace("%", "%%"),  # Argparse formats it with %.
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add_arguments(command)
    if not argv or argv[0] in ("-h", "--help"):
        parser.print_help()
    elif argv[0] in _COMMANDS:
        # Intermixed, so that a flag may stand between two overrides.
        arguments = commands.choices[argv[0]].parse_intermixed_args(argv[1:])
        if argv[0] in _COMPILING:
            from holdover.data.files import cache_folder
            from holdover.machine.compiled_code import keep_compiled_code

            keep_compiled_code(cache_folder())
        _COMMANDS[argv[0]].run(arguments)
    else:
        raise UserError(f"there is no command {argv[0]}; {suggest(argv[0], _COMMANDS)}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see `{self.prog} --help`")


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"warning: {printable(record.getMessage())}"


class _CurrentStderr:
    """A progress bar replaces sys.stderr while it shows, so that lines land above it."""

    def write(self, text: str) -> int:
        return sys.stderr.write(text)
