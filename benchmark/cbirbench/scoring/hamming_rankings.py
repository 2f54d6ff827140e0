"""Hamming rankings as counts at each distance, which need no sort."""

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.scoring import hamming
from cbirbench.scoring.aligned import aligned_copy
from cbirbench.scoring.distinct import distinct_rows
from cbirbench.scoring.merged_rows import MergedRows
from cbirbench.scoring.neighbours import Neighbours
from cbirbench.scoring.relevance import Relevance, label_words

_MOST_BINS = 2048


class HammingRankings:
    """Rows with the same labels and site are of one kind.

    If there are few kinds, one pass counts each kind at each distance, which gives the nearest `depth` as well.
    Otherwise one pass counts the relevant rows and the others, and a second lists the nearest.
    """

    def __init__(self, database: Codes, queries: Codes, relevance: Relevance, depth: int) -> None:
        self.merged, self.relevance, self.depth = MergedRows.of(database.values, relevance), relevance, depth
        rows, self.distances = self.merged.rows, queries.width + 1
        self.words, self.queries = (
            aligned_copy(database.values.take(rows, axis=0).T),
            np.ascontiguousarray(queries.values),
        )
        firsts, kinds = distinct_rows(
            np.empty((len(rows), 0), np.uint64), relevance.database_words().take(rows, axis=0)
        )
        self.examples = rows[firsts]  # a row of each kind
        self.by_kind = len(firsts) * self.distances <= _MOST_BINS
        self.entries_each = min(depth, len(firsts) * self.distances if self.by_kind else len(rows))
        if self.by_kind:
            self.kinds = kinds.astype(np.uint16)
        else:
            self.labels = np.ascontiguousarray(label_words(relevance.database).take(rows, axis=0).T)

    def of(self, queries: slice) -> tuple[np.ndarray, np.ndarray, Neighbours]:
        """The images and the relevant images at each distance, both as (queries, distances), and the nearest."""
        return self._by_kind(queries) if self.by_kind else self._by_row(queries)

    def _radii(self, sizes: np.ndarray) -> np.ndarray:
        return np.minimum((sizes.cumsum(axis=1) < self.depth).sum(axis=1), self.distances - 1)

    def _by_kind(self, queries: slice) -> tuple[np.ndarray, np.ndarray, Neighbours]:
        words, merged, relevance = self.queries[queries], self.merged, self.relevance
        counts = np.zeros((len(words), self.distances, len(self.examples)), np.int32)
        hamming.histograms_by_kind(self.words, self.kinds, merged.weights, words, merged.spans[queries], counts)
        mine, theirs = relevance.queries[queries], relevance.database[self.examples]
        relevant = mine @ theirs.T if relevance.multi_label else mine[:, None] == theirs
        sizes = np.einsum("qdk->qd", counts).astype(np.int64)
        hits = np.einsum("qdk,qk->qd", counts, relevant.astype(np.int32)).astype(np.int64)
        numbers, distances = np.nonzero((np.arange(self.distances) <= self._radii(sizes)[:, None]) & (sizes > 0))
        cells = counts[numbers, distances]
        ties, kinds = np.nonzero(cells)
        near = Neighbours.of(len(words), numbers[ties], distances[ties], self.examples[kinds], cells[ties, kinds])
        return sizes, hits, near

    def _by_row(self, queries: slice) -> tuple[np.ndarray, np.ndarray, Neighbours]:
        words, merged, spans = self.queries[queries], self.merged, self.merged.spans[queries]
        counts = np.zeros((len(words), 2 * self.distances), np.int32)
        labels, several = label_words(self.relevance.queries[queries]), self.relevance.multi_label
        hamming.histograms(self.words, self.labels, merged.weights, words, labels, spans, several, counts)
        hits = counts[:, 1::2].astype(np.int64)
        sizes = counts[:, ::2] + hits
        room, found = -1, 4 * self.entries_each * len(words)
        while found > room:
            room, entries = found, np.empty(found, np.int64)
            found = hamming.within(self.words, words, spans, self._radii(sizes), entries)
        entries = entries[:found]
        entries.sort()
        places = entries & 0xFFFFFFFF
        near = Neighbours.of(len(words), entries >> 48, entries >> 32, merged.rows[places], merged.weights[places])
        return sizes, hits, near
