"""Whether an index can rank an encoder's codes, as far as that can be known before any training."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any

from cbirbench.api.codes import Codes, RealCodes
from cbirbench.api.encoder import Encoder
from cbirbench.api.errors import InputError
from cbirbench.scoring.packing import pack, sign_codes

_KINDS = ("binary", "real", "quantised")


def require_match(method: str, encoder: type[Encoder], index: Any) -> None:
    possible = _possible_kinds(encoder)
    if any(index.accepts(queries, database) for queries, database in possible):
        return
    wanted = [kinds for kinds in product(_KINDS, _KINDS) if index.accepts(*kinds)]
    raise InputError(
        f"{method} gives {_in_words(possible)}, but the {index.name} index takes {_in_words(wanted)}. "
        f"Choose another index, as in {method}:index=NAME. `bench list` shows them."
    )


def _in_words(pairs: list[tuple[str, str]]) -> str:
    return ", or ".join(
        f"{queries} codes" if queries == database else f"{queries} queries with a {database} database"
        for queries, database in pairs
    )


def _possible_kinds(encoder: type[Encoder]) -> list[tuple[str, str]]:
    """The kinds of the queries' codes and the database's. A subclass with its own `encode` inherits no `gives`."""
    nearest = next(vars(base) for base in encoder.__mro__ if "gives" in vars(base) or "encode" in vars(base))
    if nearest.get("gives"):
        return [nearest["gives"]]
    kinds = _returned_kinds(inspect.unwrap(encoder.encode)) or _KINDS
    return list(product(kinds, kinds))


@cache
def _returned_kinds(encode: Callable[..., Any]) -> tuple[str, ...]:
    """From a function's return annotation, or else from what its `return` statements call. Empty if it is unclear."""
    try:
        function: Any = ast.parse(textwrap.dedent(inspect.getsource(encode))).body[0]
    except (OSError, TypeError, SyntaxError):
        return ()
    if annotated := _kind_named(getattr(function, "returns", None), encode):
        return (annotated,)
    kinds = {_kind_named(value.func, encode) if isinstance(value, ast.Call) else "" for value in _returned(function)}
    return () if "" in kinds else tuple(sorted(kinds))


def _returned(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _returned(child)


def _kind_named(node: ast.expr | None, function: Callable[..., Any]) -> str:
    """The kind of codes that a name such as `RealCodes` or `cbirbench.pack` makes, or "" if it is another name."""
    if node is None:
        return ""
    first, *rest = ast.unparse(node).split(".")
    value = function.__globals__.get(first)
    for name in rest:
        value = getattr(value, name, None)
    if value is RealCodes.of:
        return "real"
    if value is pack or value is sign_codes:
        return "binary"
    return getattr(value, "kind", "") if isinstance(value, type) and issubclass(value, Codes) else ""
