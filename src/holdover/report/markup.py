"""The pieces of HTML that a notebook shows. Each escapes its text, so a user's names stay text."""

import base64
import html
from collections.abc import Iterable, Sequence

from holdover.errors import printable


def _text(value: object) -> str:
    return html.escape(printable(value))


def block(*pieces: str) -> str:
    """Joins pieces. The classes stop MathJax from typesetting what lies between dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(pieces)}</div>'


def heading(text: object) -> str:
    return f"<p><strong>{_text(text)}</strong></p>"


def lines(*texts: object) -> str:
    return f"<p>{'<br>'.join(map(_text, texts))}</p>" if texts else ""


def table(header: Sequence[object], rows: Iterable[Sequence[object]], align: str) -> str:
    """`align` has one of `<` and `>` for each column."""
    sides = ["left" if each == "<" else "right" for each in align]

    def line(tag: str, row: Sequence[object]) -> str:
        cells = zip(row, sides, strict=True)
        inner = (f'<{tag} style="text-align:{side}">{_text(cell)}</{tag}>' for cell, side in cells)
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def picture(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<p><img src="{source}" alt="{_text(description)}" style="max-width:100%"></p>'


def folded(summary: str, *pieces: str, is_open: bool = False) -> str:
    """Pieces that a click on the summary shows or hides."""
    start = "<details open>" if is_open else "<details>"
    return f"{start}<summary>{_text(summary)}</summary>{''.join(pieces)}</details>"


def bar(done: float, total: float | None, text: str) -> str:
    return f'<div><progress value="{done}" max="{total}"></progress> {_text(text)}</div>'
