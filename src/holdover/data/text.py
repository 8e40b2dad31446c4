"""A text file, whichever program saved it."""

import codecs
import re
from pathlib import Path

from holdover.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: Path, key: str, form: str = "plain text") -> str:
    """`key` is the option that named the file, and `form` what it should have been saved as."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"{key}: {path} cannot be read: {error.strerror}") from error
    if raw.startswith(_SPREADSHEETS):
        raise UserError(f"{key}: {path} is a workbook or an archive; save it as {form}")
    encodings = [name for mark, name in _MARKS if raw.startswith(mark)][:1]
    if not encodings and raw.count(0) > len(raw) / 4:  # UTF-16 without its mark
        encodings = ["utf-16-le" if raw[1::2].count(0) > raw[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            # Joined files have marks in the middle, exports pad with NUL, and DOS ends with Ctrl-Z.
            return re.sub("[\ufeff\0\x1a]", "", raw.decode(encoding))
        except UnicodeDecodeError:
            continue
    raise UserError(f"{key}: {path} is not text in a known encoding; save it as UTF-8")
