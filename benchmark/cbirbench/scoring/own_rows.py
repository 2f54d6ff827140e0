"""Which database rows are the queries' own, so that no query is rewarded for finding itself.

Learned codes collide by design, so equal codes alone prove nothing. docs/metrics.md lists what does.
"""

from typing import Any

import numpy as np
from scipy.special import pdtrc

from cbirbench.api.codes import BinaryCodes, Codes, PairedCodes, RealCodes
from cbirbench.api.errors import InputError
from cbirbench.api.tensors import as_array
from cbirbench.scoring.distinct import code_hashes, row_hashes
from cbirbench.scoring.packing import sign_codes
from cbirbench.scoring.relevance import NONE, Membership, Relevance, label_words

NO_ROW = NONE
_UNLIKELY = 1e-6
_SAFETY = 4  # unless all match, queries may do so this many times more often than rows match each other
_LONG_RUN = 12  # different codes, beyond one for each label, that do not line up by chance
_FAR = 12  # bits
_NEAR = 2  # bits, or dimensions
_EXAMINED = 24  # queries whose neighbours are looked at
_SAMPLE = 4096  # values
_ADVICE = (
    f"Give own_rows, with each query's row in the database or {NO_ROW} if it has none (for `bench score`, as an "
    "array of that name in the file). To keep every row, give leave_own_out=False (--keep-own-row)."
)


def own_groups(
    queries: Codes, database: Codes, relevance: Relevance, own_rows: Any, leave_own_out: bool | None
) -> Membership | None:
    """What `score` leaves out of each ranking: the caller's groups, or else each own row as a group of one."""
    queries, database = _comparable(queries, database)
    keep_all = leave_own_out is not None and not leave_own_out
    if groups := relevance.groups:
        if keep_all or own_rows is not None:
            raise InputError(
                "With query_groups, each query's whole group is left out, and its own row with it. "
                "Give neither own_rows nor leave_own_out=False (--keep-own-row), or give no groups."
            )
        _refuse_renamed_groups(queries, database, relevance, np.flatnonzero(groups.sizes == 0), bool(leave_own_out))
        return groups
    if keep_all:
        return None
    if own_rows is None:
        own_rows = find_own_rows(queries, database, relevance, bool(leave_own_out))
    else:
        own_rows = checked_own_rows(own_rows, relevance)
    return None if own_rows is None else Membership(own_rows, np.arange(len(database)))


def _comparable(queries: Codes, database: Codes) -> tuple[Codes, Codes]:
    """Both sides in a form in which a query equals its own row."""
    if isinstance(queries, PairedCodes) and isinstance(database, PairedCodes):
        return RealCodes(queries.vectors), RealCodes(database.vectors)
    if isinstance(queries, RealCodes) and isinstance(database, BinaryCodes):
        return sign_codes(queries.values), database
    return queries, database


def _refuse_renamed_groups(
    queries: Codes, database: Codes, relevance: Relevance, absent: np.ndarray, known_to_be_there: bool
) -> None:
    """The `absent` queries' groups are not in the database, so they cannot be there themselves."""
    if not absent.size:
        return
    matches = _Matches(queries[absent], database, relevance.for_queries(absent))
    if known_to_be_there or (matches.complete and matches.in_sequence()) or matches.too_rare_for_chance():
        raise InputError(
            f"The groups of {absent.size:,} queries are not in database_groups, but some of those queries are "
            "evidently in the database, and would find themselves. Name each group alike on both sides."
        )


def checked_own_rows(own_rows: Any, relevance: Relevance) -> np.ndarray:
    """The rows that a caller named."""
    queries, size = len(relevance.queries), len(relevance.database)
    advice = f"own_rows must hold {queries:,} whole numbers: each query's row in the database, or {NO_ROW} for none."
    try:
        rows = as_array(own_rows)
    except ValueError:
        raise InputError(advice) from None
    if rows.shape != (queries,) or rows.dtype.kind not in "iu":
        raise InputError(f"{advice} It has shape {rows.shape} of {rows.dtype}.")
    if (outside := rows[(rows < NO_ROW) | (rows >= size)]).size:
        raise InputError(f"{advice} It holds {outside[0]}, but the last row is {size - 1}.")
    differs = (relevance.queries != relevance.database[rows]).reshape(queries, -1).any(axis=1)
    if (wrong := np.flatnonzero(differs & (rows != NO_ROW))).size:
        raise InputError(
            f"own_rows gives row {rows[wrong[0]]} as query {wrong[0]}'s own, but their labels differ. "
            "Rows are counted from 0, in the order of database_codes."
        )
    return rows.astype(np.int64)


def find_own_rows(queries: Codes, database: Codes, relevance: Relevance, known_to_be_there: bool) -> np.ndarray | None:
    """Each query's own row if all are evidently in the database, and None if nothing shows that any is.

    Rows with equal codes and labels score alike, so it does not matter which of them is taken for the own.
    """
    if np.array_equal(queries.values, database.values) and np.array_equal(relevance.queries, relevance.database):
        return np.arange(len(queries))
    matches = _Matches(queries, database, relevance)
    if matches.complete and (known_to_be_there or matches.in_sequence() or matches.too_rare_for_chance()):
        return np.argsort(matches.keys)[np.searchsorted(matches.ordered, matches.query_keys)]
    if known_to_be_there:
        raise InputError(f"leave_own_out needs a database row with each query's code and label. {_ADVICE}")
    if matches.too_rare_for_chance():
        raise InputError(
            f"{matches.found:,} of the {len(queries):,} queries have exactly the code and label of a database row, "
            f"which is no coincidence: they would find themselves. {_ADVICE}"
        )
    return None


def _keys(codes: Codes, labels: np.ndarray) -> np.ndarray:
    return code_hashes(codes, label_words(labels))


class _Matches:
    """The queries that equal a database row in code and label. One key stands for each such pair."""

    def __init__(self, queries: Codes, database: Codes, relevance: Relevance) -> None:
        self.queries, self.database, self.relevance = queries, database, relevance
        self.query_keys, self.keys = _keys(queries, relevance.queries), _keys(database, relevance.database)
        self.ordered = np.sort(self.keys)
        self.distinct, wanted = np.unique(self.query_keys, return_counts=True)
        held = np.searchsorted(self.ordered, self.distinct, "right") - np.searchsorted(self.ordered, self.distinct)
        self.found = int(wanted[held > 0].sum())
        self.complete = bool((held >= wanted).all())  # whether every query can have a row of its own
        self.unique = self.distinct[(held == 1) & (wanted == 1)]  # keys of just one query and one row

    def in_sequence(self) -> bool:
        """Whether varied queries are a slice of the database, or all of it in another order."""
        labels = np.unique(label_words(self.relevance.queries), axis=0)
        if len(self.distinct) - len(labels) < _LONG_RUN:
            return False
        if len(self.query_keys) == len(self.keys):
            return True
        starts = np.flatnonzero(self.keys[: len(self.keys) - len(self.query_keys) + 1] == self.query_keys[0])
        for offset, key in enumerate(self.query_keys):
            starts = starts[self.keys[starts + offset] == key]
            if not starts.size:
                return False
        return True

    def too_rare_for_chance(self) -> bool:
        """Whether the keys that one query shares with one row are too many, or too unlike the rest, for chance."""
        if not self.unique.size:
            return False
        _, counts = np.unique(self.ordered, return_counts=True)
        rows = self._telling_rows()
        # Good and Turing: a new image matches a lone row about as often as a row is one of a pair.
        expected = len(self.query_keys) * (2 * np.count_nonzero(counts == 2) + 1) / len(self.keys)
        if not self.complete:
            expected *= _SAFETY
        if rows.size and pdtrc(rows.size - 1, expected) < _UNLIKELY and rows.size > self._near_misses():
            return True
        codes_collide = np.count_nonzero(counts == 1) < 0.9 * len(self.keys)
        if isinstance(self.database, BinaryCodes) and codes_collide:
            return False
        return any(self._bits_to_next(row) > _FAR for row in rows[:_EXAMINED])

    def _telling_rows(self) -> np.ndarray:
        """Those of the unique matches. A binary code that is the only one of its label may be that class's code."""
        rows = np.flatnonzero(np.isin(self.keys, self.unique))
        if not isinstance(self.database, BinaryCodes):
            return rows
        labels = row_hashes(self.database.values[:, :0], label_words(self.relevance.database))
        names, sizes = np.unique(labels, return_counts=True)
        return rows[sizes[np.searchsorted(names, labels[rows])] > 1]

    def _near_misses(self) -> float:
        """About how many queries almost equal a row. Where codes collide by chance, these outnumber the matches."""
        missed = np.flatnonzero(~np.isin(self.query_keys, self.keys))
        if not missed.size:
            return 0
        examined = self.queries.values[missed[:: -(-missed.size // _EXAMINED)]]
        return missed.size * float(np.mean([self._places_apart(code).min() <= _NEAR for code in examined]))

    def _bits_to_next(self, row: int) -> float:
        """How much the nearest other row differs from it. A real number counts for the bits that tell values apart."""
        values = self.database.values
        bits = 1 if isinstance(self.database, BinaryCodes) else np.log2(len(np.unique(values.flat[:_SAMPLE])))
        return np.delete(bits * self._places_apart(values[row]), row).min(initial=_FAR + 1)

    def _places_apart(self, code: np.ndarray) -> np.ndarray:
        """In how many bits or dimensions each database row differs from a code."""
        values = self.database.values
        apart = np.bitwise_count(values ^ code) if isinstance(self.database, BinaryCodes) else values != code
        return apart.sum(axis=1)
