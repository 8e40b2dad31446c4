"""From a folder of runs to an answer: which is better, which is faster, and by how much."""

from holdover.comparison.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
