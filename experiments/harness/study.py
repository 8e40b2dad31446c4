"""The command line of the studies."""

import argparse
from typing import NamedTuple, Self

import jax


class Study(NamedTuple):
    short: bool
    overrides: list[str]

    @classmethod
    def from_arguments(cls, description: str | None) -> Self:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--short", action="store_true", help="a small form, to try a machine")
        parser.add_argument("overrides", nargs="*", help="for every run, such as data.path=...")
        return cls(**vars(parser.parse_args()))

    def named(self, name: str) -> str:
        """So that neither a short form nor another device replaces the manual's CPU results."""
        return name + "_gpu" * (jax.default_backend() == "gpu") + "_short" * self.short
