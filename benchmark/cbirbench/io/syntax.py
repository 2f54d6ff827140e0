"""What a Python file says, apart from its comments, docstrings and layout."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import decode_source
from itertools import groupby
from typing import Any

from cbirbench.io.digests import digest

_IMPORTERS = ("import_module", "__import__")
_READING_METHODS = ("get", "items", "keys", "values", "index", "count", "copy")
_LAYOUT_FIELDS = ("kind", "type_comment", "type_ignores")


@dataclass(frozen=True)
class Import:
    name: str  # with leading dots if it is relative. It may end in an attribute, as `settings.SIGN` does
    binds: str | None  # the global name that it sets, or "*". None inside a function, where it runs later


@dataclass(frozen=True)
class Syntax:
    digest: str
    imports: list[Import] = field(default_factory=list)
    computes_imports: bool = False  # whether it imports a module whose name is not written out
    constants: dict[str, Any] = field(default_factory=dict)  # global names that are set to a literal, and never changed


@lru_cache(maxsize=1024)
def syntax_of(text: bytes) -> Syntax:
    """The digest is the same on every version of Python. What is not Python is hashed byte for byte."""
    try:
        tree = ast.parse(decode_source(text))
    except (SyntaxError, ValueError):
        return Syntax(digest(text.hex()))
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _called_name(node) in _IMPORTERS]
    names = [_text_of(call.args[0]) if call.args else None for call in calls]
    imports = [*_imports(tree, in_function=False), *(Import(name, None) for name in names if name)]
    return Syntax(digest(_plain(tree)), imports, None in names, _constants(tree, nodes))


def _plain(value: Any) -> Any:
    """Nested lists. Empty fields are left out, since each version of Python adds some."""
    if isinstance(value, list):
        return [_plain(entry) for entry in value if not _does_nothing(entry)]
    if isinstance(value, ast.Constant):
        return ascii(value.value)
    if isinstance(value, ast.JoinedStr):
        return _plain_f_string(value)
    if isinstance(value, ast.AST):
        fields = {name: _plain(entry) for name, entry in ast.iter_fields(value) if name not in _LAYOUT_FIELDS}
        return [type(value).__name__, {name: entry for name, entry in fields.items() if entry not in (None, [])}]
    return value


def _plain_f_string(node: ast.JoinedStr) -> Any:
    """Versions of Python cut the text of an f-string into different pieces, some of them empty."""
    pieces: list[Any] = []
    for is_text, run in groupby(node.values, lambda piece: isinstance(piece, ast.Constant)):
        if not is_text:
            pieces += map(_plain, run)
        elif text := "".join(_text_of(piece) or "" for piece in run):
            pieces.append(ascii(text))
    return pieces[0] if len(pieces) == 1 else pieces


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and _text_of(node.value) is not None)


def _text_of(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _called_name(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _imports(node: ast.AST, in_function: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield Import(alias.name, None if in_function else alias.asname or alias.name.partition(".")[0])
    elif isinstance(node, ast.ImportFrom):
        start = "." * node.level + (f"{node.module}." if node.module else "")
        for alias in node.names:
            yield Import(start + alias.name, None if in_function else alias.asname or alias.name)
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))


def _constants(tree: ast.Module, nodes: list[ast.AST]) -> dict[str, Any]:
    times_changed = Counter(map(_changed_name, nodes))
    times_changed.update(found.binds for found in _imports(tree, in_function=False))
    if times_changed["*"]:  # which may set any name
        return {}
    constants = {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError, TypeError):
                    constant = ast.literal_eval(value)
                    if times_changed[name] == 1 and constant not in (None, [], {}):  # these are there to be filled
                        constants[name] = constant
    return constants


def _changed_name(node: ast.AST) -> str | None:
    """The `x` of `x = 1`, `x["a"]["b"] = 1` or `x.update(y)`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr not in _READING_METHODS:
        node = node.func.value
    elif not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        return None
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
