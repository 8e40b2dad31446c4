"""MkDocs hooks. They add the pages that come from outside docs/, and point links at them.

The Markdown files link to each other as they lie in the repository, so that they also read there.
"""

import html
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import api_reference
import nbformat
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
# From a file's path in the repository to its page.
ADOPTED = {"README.md": "index.md", "CHANGELOG.md": "changes.md"}
ADOPTED |= {f"notebooks/{path.name}": f"notebooks/{path.stem}.md" for path in NOTEBOOKS}
SOURCES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("examples/*.py", "examples/*/*.yaml", "src/holdover/rl/agents/[a-z]*.py")
    for path in sorted(ROOT.glob(pattern))
]
FENCE = re.compile(r"(^```.*?^```)", re.DOTALL | re.MULTILINE)
api_pages = cache(api_reference.api_pages)


def output_of(output: Any) -> str:
    """A cell's output in its richest form that needs no script, as HTML."""
    data = output.get("data", {"text/plain": output.get("text", "")})
    if "image/png" in data:
        shown = f'<img alt="A plot" src="data:image/png;base64,{data["image/png"].strip()}">'
    elif "text/html" in data:
        shown = data["text/html"]
    else:
        text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", data.get("text/plain", ""))
        shown = f"<pre><code>{html.escape(text)}</code></pre>" if text.strip() else ""
    return f'<div class="notebook-output">{shown}</div>'


def notebook_cells(path: Path) -> Iterator[str]:
    for cell in nbformat.read(path, as_version=4).cells:
        yield cell.source if cell.cell_type == "markdown" else f"```python\n{cell.source}\n```"
        yield from map(output_of, cell.get("outputs", []))


def source_anchor(path: str) -> str:
    return re.sub(r"\W", "-", path.removeprefix("src/holdover/"))


def sources() -> Iterator[str]:
    for path in SOURCES:
        heading = f"## {path.removeprefix('src/holdover/')} {{#{source_anchor(path)}}}"
        yield f"{heading}\n\n```{Path(path).suffix[1:]}\n{(ROOT / path).read_text()}```\n"


def api_contents() -> Iterator[str]:
    for page, text in api_pages().items():
        names = re.findall(r"^## (\w+)", text, re.MULTILINE)
        links = ", ".join(f"[`{name}`]({page}#{name})" for name in names)
        yield f"## [{text.splitlines()[0].removeprefix('# ')}]({page})\n\n{links}\n"


GENERATED = {"commands": api_reference.commands, "api": api_contents, "sources": sources}


def with_site_links(text: str, page: str) -> str:
    """Points relative links, and the names of example files, at their pages."""
    origin = next((path for path, name in ADOPTED.items() if name == page), f"docs/{page}")

    def link(path: str) -> str:
        if path in SOURCES:
            target = f"examples.md#{source_anchor(path)}"
        else:
            target = ADOPTED.get(path, path.removeprefix("docs/"))
        return posixpath.relpath(target, posixpath.dirname(page) or ".")

    def moved(found: re.Match) -> str:
        return link(posixpath.normpath(posixpath.join(posixpath.dirname(origin), found[0])))

    def titled(found: re.Match) -> str:
        title = (ROOT / found[0]).read_text().splitlines()[0].removeprefix("# ")
        return f"[{title}]({link(found[0])})"

    def named(found: re.Match) -> str:
        return f"[{found[0]}]({link(found[1])})" if found[1] in SOURCES else found[0]

    text = re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", moved, text)
    text = re.sub(r"(?<![`/])\bdocs/\w+\.md", titled, text)  # Docstrings name pages in this way.
    return re.sub(r"(?<!\[)`([\w./]+)`", named, text)


def with_plain_bars(text: str) -> str:
    """GitHub needs a backslash before a bar in a table's code, and MkDocs would show it."""
    return re.sub(r"`[^`\n]*`", lambda code: code[0].replace(r"\|", "|"), text)


def on_files(files: Files, config: Any) -> None:
    pages = {**api_pages(), "code.css": HtmlFormatter().get_style_defs(".codehilite")}
    for path, page in ADOPTED.items():
        is_notebook = path.endswith(".ipynb")
        cells = notebook_cells(ROOT / path) if is_notebook else [(ROOT / path).read_text()]
        pages[page] = "\n\n".join(cells)
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    marker = r"<!-- generated: (\w+) -->"
    parts = FENCE.split(re.sub(marker, lambda found: "\n".join(GENERATED[found[1]]()), markdown))
    parts[::2] = [with_plain_bars(with_site_links(text, page.file.src_uri)) for text in parts[::2]]
    return "".join(parts)
