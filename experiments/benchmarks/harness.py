"""Stands for the package experiments/harness/, so that the scripts here run by their path."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "harness")]
