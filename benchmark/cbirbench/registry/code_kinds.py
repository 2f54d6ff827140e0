"""Whether an index can rank an encoder's codes, as far as that can be known before any training."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any

from cbirbench.api.codes import BinaryCodes, Codes, RealCodes
from cbirbench.api.encoder import Encoder
from cbirbench.api.errors import InputError
from cbirbench.registry.index_codes import no_outputs, wants_outputs, wants_pairs, wants_real_queries
from cbirbench.scoring.packing import pack, pair, sign_codes

_KINDS = ("binary", "real", "quantised", "product", "scaled-sign")


def require_match(method: str, encoder: type[Encoder], index: Any) -> None:
    possible = _possible_kinds(encoder)
    if any(index.accepts(queries, database) for queries, database in possible):
        return
    adds_vectors = wants_real_queries(index) or wants_pairs(index)
    if adds_vectors and ("binary", "binary") in possible:
        if wants_outputs(index, "query") and _packs_bits(inspect.unwrap(encoder.encode)):
            raise InputError(no_outputs(method, index))
        return
    wanted = [("binary", "binary")] if adds_vectors else [k for k in product(_KINDS, _KINDS) if index.accepts(*k)]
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
    encode = inspect.unwrap(encoder.encode)
    kinds = _returned_kinds(encode) or (("binary",) if _packs_bits(encode) else _KINDS)
    return list(product(kinds, kinds))


@cache
def _returned_kinds(encode: Callable[..., Any]) -> tuple[str, ...]:
    """From a function's return annotation, or else from what its `return` statements call. Empty if it is unclear."""
    function = _parsed(encode)
    if annotated := _kind_named(getattr(function, "returns", None), encode):
        return (annotated,)
    kinds = {_kind_named(value.func, encode) if isinstance(value, ast.Call) else "" for value in _returned(function)}
    return () if "" in kinds else tuple(sorted(kinds))


@cache
def _packs_bits(encode: Callable[..., Any]) -> bool:
    """Whether it plainly makes its codes from bits, and so has no real outputs."""
    function = _parsed(encode)
    made = [_origin(value, function) for value in _returned(function)]
    makers = [_named(value.func, encode) if isinstance(value, ast.Call) else None for value in made]
    return bool(makers) and all(maker is pack or maker is BinaryCodes for maker in makers)


def _parsed(function: Callable[..., Any]) -> ast.AST:
    """Its definition, or an empty statement if that cannot be read."""
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return ast.Pass()


def _origin(value: ast.expr | None, function: ast.AST) -> ast.expr | None:
    """For a variable that the function assigns once, what it assigns. For anything else, the value itself."""
    if not isinstance(value, ast.Name):
        return value
    assignments = [node for node in ast.walk(function) if isinstance(node, ast.Assign)]
    assigned = [node.value for node in assignments if value.id in map(ast.unparse, node.targets)]
    return assigned[0] if len(assigned) == 1 else value


def _returned(node: ast.AST) -> Iterator[ast.expr | None]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _returned(child)


def _kind_named(node: ast.expr | None, function: Callable[..., Any]) -> str:
    """The kind of codes that a name such as `RealCodes` or `cbirbench.pack` makes, or "" if it is another name."""
    value = _named(node, function) if node else None
    if value is pair:
        return "paired"
    if value is RealCodes.of:
        return "real"
    if value is pack or value is sign_codes:
        return "binary"
    return getattr(value, "kind", "") if isinstance(value, type) and issubclass(value, Codes) else ""


def _named(node: ast.expr, function: Callable[..., Any]) -> Any:
    first, *rest = ast.unparse(node).split(".")
    value = function.__globals__.get(first)
    for name in rest:
        value = getattr(value, name, None)
    return value
