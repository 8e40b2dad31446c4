"""The user's source code: which is theirs, its digest, and what it imports and reads."""

import __future__

import ast
import linecache
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from holdover.config.naming import digest

_FRAMEWORKS = {"holdover", "jax", "jaxlib", "flax", "optax", "orbax", "gymnasium", "numpy"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# A variable `cfg`, or an attribute or a key `.cfg`, with the name that is looked up in it. None
# stands for any other use, such as a loop over it or a call with it.
Use = tuple[str, str | None]


class Definition(NamedTuple):
    """What one function's code says."""

    digest: str
    words: set[str]  # the names and texts that stand in it
    uses: set[Use]
    imports: set[str]


class File(NamedTuple):
    digest: str
    imports: set[str]
    functions: set[str]  # the digest of each


_definitions: dict[int, tuple[CodeType, Definition]] = {}
_files: dict[str, tuple[ModuleSpec, File]] = {}


def is_users(module: str, file: str | None = None) -> bool:
    """Whether a module is neither Python's own nor installed. A notebook is the user's."""
    package = module.partition(".")[0]
    if package in _FRAMEWORKS or module == "__main__":
        return module == "__main__"
    file = file or getattr(sys.modules.get(package), "__file__", None)
    file = file or getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        spec = getattr(sys.modules.get(module), "__spec__", None)
        return package not in sys.stdlib_module_names and not any(
            "-packages" in folder
            for folder in getattr(spec, "submodule_search_locations", ()) or ()
        )
    return not (file.startswith(_STANDARD_LIBRARY) or "-packages" in file)


def is_users_function(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return False
    module = function.__globals__.get("__name__", "__main__")
    # The methods that a dataclass or a named tuple writes for itself change with Python and Flax.
    is_generated = "__create_fn__" in function.__code__.co_qualname
    return is_users(module) and not (is_generated or module.startswith("namedtuple_"))


def is_users_package(module: str) -> bool:
    """Like `is_users`, for one that may not have been imported."""
    package = module.partition(".")[0]
    with suppress(ImportError, ValueError):
        spec = None if package in sys.stdlib_module_names else find_spec(package)
        if spec:
            return is_users(package, next(iter(spec.submodule_search_locations or ()), spec.origin))
    return False


def definition_of(function: FunctionType) -> Definition:
    """The digest leaves out files, line numbers and comments, so code may move."""
    code = function.__code__
    if id(code) not in _definitions:
        words = {word for each in _nested(code) for word in _words(each)}
        if node := _node_of(code):
            imports = set(_imports(node, function.__globals__.get("__package__") or ""))
            found = Definition(_digest_of(node), words, set(_uses(node)), imports)
        else:  # It was made by `exec`, or its file has been edited since.
            names = {*words, *code.co_freevars, *code.co_varnames}
            uses: set[Use] = {(dot + name, None) for name in names for dot in ("", ".")}
            found = Definition(digest(_canonical_bytecode(code)), words, uses, set())
        _definitions[id(code)] = code, found
    return _definitions[id(code)][1]


def adopt_definitions(definitions: Iterable[tuple[CodeType, Definition]]) -> None:
    """Takes the definitions of code that another process has sent without its source."""
    _definitions.update({id(code): (code, definition) for code, definition in definitions})


def files_reached(modules: Iterable[str]) -> dict[str, File]:
    """The user's files among these modules and all that they import, by their relative names.

    It follows the import statements and not `sys.modules`, which also holds what other runs used.
    """
    waiting = [each for module in modules for each in _modules_in(module)]
    found, asked = {}, {"__main__"}  # A script holds the seed, so only what its parts reach counts.
    while waiting:
        name = waiting.pop()
        if name in asked:
            continue
        asked.add(name)
        spec = _users_spec(name)
        if spec and spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file():
            ending = "/__init__.py" if spec.submodule_search_locations else ".py"
            file = found[name.replace(".", "/") + ending] = _file_as_imported(spec)
            waiting += file.imports
    return dict(sorted(found.items()))


def _users_spec(name: str) -> ModuleSpec | None:
    with suppress(Exception):  # Finding a module runs its package, which may raise anything.
        return find_spec(name) if is_users_package(name) else None
    return None


def _file_as_imported(spec: ModuleSpec) -> File:
    """A process keeps the code that it has imported, so only a reload reads a file again."""
    if spec.name not in _files or _files[spec.name][0] is not spec:
        tree = _parsed(SourceFileLoader(spec.name, str(spec.origin)).get_data(str(spec.origin)))
        functions = {_digest_of(node) for node in ast.walk(tree) if isinstance(node, _Function)}
        imports = set(_imports(tree, spec.parent or ""))
        _files[spec.name] = spec, File(_digest_of(tree), imports, functions)
    return _files[spec.name][1]


@lru_cache(maxsize=16)
def _parsed(text: str | bytes) -> ast.Module:
    """A text that does not parse has no statements."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
    return ast.Module([], [])


def _node_of(code: CodeType) -> _Function | None:
    """The definition in a file or a notebook's cell, if that still compiles to this very code."""
    linecache.checkcache(code.co_filename)
    tree, line = _parsed("".join(linecache.getlines(code.co_filename))), code.co_firstlineno
    around = [each for each in tree.body if _first_line(each) <= line <= (each.end_lineno or 0)]
    # A module is compiled as a whole, and a cell one statement at a time.
    if not (_compiles_to(code, around) or _compiles_to(code, tree.body)):
        return None
    nodes = [
        node
        for statement in around
        for node in ast.walk(statement)
        if isinstance(node, _Function) and _first_line(node) == line and _is_body_of(node, code)
    ]
    return nodes[-1] if nodes else None  # Of nested lambdas, the last is the innermost.


def _compiles_to(code: CodeType, statements: list[ast.stmt]) -> bool:
    module, flags = ast.Module(statements, []), code.co_flags & __future__.annotations.compiler_flag
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        return code in _nested(compile(module, code.co_filename, "exec", flags, dont_inherit=True))
    return False


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _is_body_of(node: _Function, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans: list[Any] = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
    return code.co_name == "<lambda>" and any(start <= a and b <= end for a, b in spans)


def _digest_of(node: ast.AST) -> str:
    return digest(list(_canonical(node)))


def _canonical(node: Any) -> Iterator[Any]:
    """A syntax tree without docstrings and empty fields, so that every Python gives the same."""
    match node:
        case ast.Expr(value=ast.Constant(value=str())) | ast.Constant(value=""):
            return
        case ast.Constant():
            yield node.value
        case ast.AST():
            yield type(node).__name__
            for name, value in ast.iter_fields(node):
                inner = [] if value is None else list(_canonical(value))
                if inner:
                    yield name, inner
        case list():
            for each in node:
                yield from _canonical(each)
        case _:
            yield node


def _canonical_bytecode(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        names = constant.co_names, constant.co_varnames
        return constant.co_code, names, list(map(_canonical_bytecode, constant.co_consts))
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _uses(node: ast.AST, key: str | None = None) -> Iterator[Use]:
    """`key` is the name that the surrounding code looks up in this node's value."""
    is_read = not isinstance(getattr(node, "ctx", None), ast.Store)
    match node:
        case ast.Name(id=name):
            yield from [(name, key)] * is_read
        case (
            ast.Attribute(value=holder, attr=name)
            | ast.Subscript(value=holder, slice=ast.Constant(value=str(name)))
        ):
            yield from [(f".{name}", key)] * is_read
            yield from _uses(holder, name)
        case ast.Call(ast.Attribute(holder, "get"), [ast.Constant(str(name)), *default]):
            yield f".{name}", key
            yield from _uses(holder, name)
            yield from (use for each in default for use in _uses(each))
        case _:
            yield from (use for child in ast.iter_child_nodes(node) for use in _uses(child))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _modules_in(alias.name)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    yield from _modules_in(f"{module}.{alias.name}")


def _modules_in(name: str) -> list[str]:
    """What `a.b.c` may import: a, a.b and a.b.c."""
    steps = name.partition(":")[0].split(".")
    return [".".join(steps[: count + 1]) for count in range(len(steps))]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _words(code: CodeType) -> set[str]:
    groups = (each if isinstance(each, tuple | frozenset) else [each] for each in code.co_consts)
    return {*code.co_names, *(text for group in groups for text in group if isinstance(text, str))}
