"""The contract of an index."""

from typing import Any

import numpy as np

from cbirbench.api.codes import Codes, QuantisedCodes, RealCodes
from cbirbench.api.quantiser_codes import ProductCodes, ScaledSignCodes
from cbirbench.authoring.verdicts import Checks, require
from cbirbench.registry.index_codes import wants_pairs, wants_real_queries
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import exact_index_for
from cbirbench.scoring.approximate import checked_search
from cbirbench.scoring.exact import ExactIndex, HammingIndex
from cbirbench.scoring.packing import pair, sign_codes
from cbirbench.scoring.rankings import checked_distances

_ROWS, _QUERIES, _WIDTH = 3000, 40, 48


def _codes(index: Any) -> tuple[Codes, Codes]:
    rng = np.random.default_rng(0)
    queries, database = rng.normal(size=(_QUERIES, _WIDTH)), rng.normal(size=(_ROWS, _WIDTH))
    if "quantised" in index.takes:
        choices = rng.integers(256, size=(_ROWS, 4), dtype=np.uint8)
        return RealCodes(queries), QuantisedCodes(choices, rng.normal(size=(4, 256, _WIDTH)).astype(np.float32))
    octets = rng.integers(256, size=(_ROWS, _WIDTH // 8), dtype=np.uint8)
    if "product" in index.takes:
        return RealCodes(queries), ProductCodes(octets, rng.normal(size=(_WIDTH // 8, 256, 8)).astype(np.float32))
    if "scaled-sign" in index.takes:
        return RealCodes(queries), ScaledSignCodes.of(octets, rng.uniform(0.1, 0.2, _ROWS))
    if wants_real_queries(index):
        return RealCodes(queries), sign_codes(database)
    if wants_pairs(index):
        return pair(sign_codes(queries), queries), pair(sign_codes(database), database)
    make = sign_codes if index.takes[0] == "binary" else RealCodes
    return make(queries), make(database)


def index_checks(registry: Registry, kind: Any) -> Checks:
    queries, database = _codes(kind)

    def built(of: Any = kind) -> Any:
        index = of()
        index.build(database)
        return index

    def is_well_formed() -> None:
        for k in (1, 10, 100):
            checked_search(built(), queries, k, _ROWS)

    def is_repeatable() -> None:
        together = built().search(queries, 10)[0]
        require(np.array_equal(built().search(queries, 10)[0], together), "two builds gave different answers: seed it")
        alone = built().search(queries[3:4], 10)[0]
        require(np.allclose(alone, together[3:4], atol=1e-3), "a query's answer depends on the other queries")

    def is_exact() -> None:
        index = built()
        exact = checked_distances(index, queries)
        if isinstance(index, HammingIndex):
            hamming = (queries.unpack()[:, None] != database.unpack()).sum(axis=2)  # type: ignore[attr-defined]
            require(np.array_equal(exact, hamming), "it derives from HammingIndex, but its distances are not Hamming's")
        require(
            np.allclose(checked_distances(index, queries[3:4]), exact[3:4], rtol=1e-5, atol=1e-5),
            "distances() depends on the other queries in the block",
        )
        found = np.take_along_axis(exact, index.search(queries, 100)[1], axis=1)
        nearest = np.sort(exact)[:, :100]
        right = np.isclose(found, nearest, rtol=1e-4, atol=1e-4).all(axis=1)
        require(
            right.all(),
            f"it claims to be exact, but search() missed nearer rows than it returned for {(~right).sum()} of "
            f'{_QUERIES} queries. If it is approximate, derive from cbirbench.Index and set `approximates = "NAME"`',
        )

    def finds_neighbours() -> None:
        exact, rows = built(exact_index_for(registry, kind)).distances(queries), built().search(queries, 10)[1]
        recall = ((np.take_along_axis(exact, rows, axis=1) <= np.sort(exact)[:, 9:10]) & (rows >= 0)).mean()
        require(recall > 0.03, f"it finds only {recall:.1%} of the {kind.approximates} index's top 10: about chance")

    yield "says whether it is exact", lambda: exact_index_for(registry, kind)
    yield "returns distances and rows, nearest first", is_well_formed
    yield "is repeatable, and treats each query on its own", is_repeatable
    yield ("is exact", is_exact) if issubclass(kind, ExactIndex) else ("finds near neighbours", finds_neighbours)
