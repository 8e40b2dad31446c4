"""Reads a text file, whichever program saved it, and orders names as people expect."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from holdover.errors import UserError

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
# Joined files have byte-order marks in the middle, exports pad with NUL, and DOS ends with Ctrl-Z.
_PADDING = re.compile("[\ufeff\x1a]|(?<!\0)\0(?!\0)")
_NOT_TEXT = re.compile("^PK\3\4|\0[^\0]\0")  # a workbook, or UTF-16 without its byte-order mark


def read_text(path: Path, key: str = "", form: str = "plain text") -> str:
    """Reads UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte-order mark.

    Args:
        path: The file.
        key: The option that named the file, for messages.
        form: What a file that is not text should be saved as, for messages.
    """
    where = f"{key}: {path}" if key else path
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"{where} cannot be read: {error.strerror}") from error
    # Tables are not prose, and the library's test for plausible language misjudges short ones.
    # An empty sample turns that test off, so the first encoding that fits every byte wins.
    match = from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or _NOT_TEXT.search(str(match)):
        raise UserError(f"{where} is not text in a known encoding; save it as {form} in UTF-8")
    return _PADDING.sub("", str(match).rstrip("\0"))


def natural(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10, and apple before Zebra."""
    pieces = re.split(r"(\d+)", text.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], text
