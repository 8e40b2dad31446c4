"""The order in which people expect names."""

import re


def natural(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10, and apple before Zebra."""
    pieces = re.split(r"(\d+)", text.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], text
