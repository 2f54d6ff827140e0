"""Hamming rankings as counts at each distance, which need no sort."""

from dataclasses import replace

import numpy as np

from cbirbench.api.codes import Codes
from cbirbench.scoring import hamming
from cbirbench.scoring.aligned import aligned_copy
from cbirbench.scoring.distinct import distinct_rows
from cbirbench.scoring.merged_rows import MergedRows
from cbirbench.scoring.neighbours import Neighbours
from cbirbench.scoring.relevance import Relevance, label_words
from cbirbench.scoring.top_scores import TopScores

# Counting by kind pays while a query's histogram is small beside a second pass and the places that it would list.
_MOST_BINS = 2048
_BINS_A_PLACE = 16
_ROWS_A_BIN = 128


class HammingRankings:
    """One pass counts each query's rows at each distance, and mostly gives its first places as well.

    Rows with the same labels and site are of one kind. If there are few kinds, each is counted apart. Otherwise rows
    are counted by how many labels they share, and if votes or sites need more, a second pass lists the nearest.
    """

    def __init__(self, database: Codes, queries: Codes, relevance: Relevance, top: TopScores) -> None:
        self.merged, self.relevance, self.top = MergedRows.of(database.values, relevance), relevance, top
        rows, self.distances = self.merged.rows, queries.width + 1
        self.words = aligned_copy(database.values.take(rows, axis=0).T)
        self.queries = np.ascontiguousarray(queries.values)
        words = relevance.database_words().take(rows, axis=0)
        firsts, kinds = distinct_rows(words[:, :0].copy(), words)
        self.needs_rows = bool(top.voters or relevance.sites)
        most_bins = max(_MOST_BINS, _BINS_A_PLACE * min(top.depth, len(rows)), len(rows) // _ROWS_A_BIN)
        self.by_kind = self.needs_rows and len(firsts) * self.distances <= most_bins
        if self.by_kind:
            self.kinds, self.examples, self.columns = kinds.astype(np.uint32), rows[firsts], len(firsts)
        else:
            self.labels = np.ascontiguousarray(relevance.packed_labels.take(rows, axis=0).T)
            self.columns = relevance.most_shared + 1
        listed = min(top.depth, len(rows)) if self.needs_rows and not self.by_kind else 0
        self.entries_each = self.columns * self.distances + listed

    def count(self, queries: slice) -> tuple[np.ndarray, np.ndarray]:
        """Give `top` these queries' first places, and return their images and relevant images at each distance."""
        counts = np.zeros((queries.stop - queries.start, self.distances, self.columns), np.int32)
        words, weights, spans = self.queries[queries], self.merged.weights, self.merged.spans[queries]
        labels, several = self.relevance.queries[queries], self.relevance.multi_label
        if self.by_kind:
            hamming.histograms_by_kind(self.words, self.kinds, weights, words, spans, counts)
            theirs = self.relevance.database[self.examples]
            relevant = labels @ theirs.T if several else labels[:, None] == theirs
            hits = np.einsum("qdk,qk->qd", counts, relevant.astype(np.int32))
        else:
            mine = words, label_words(labels), spans
            hamming.histograms_by_relevance(self.words, self.labels, weights, *mine, several, counts)
            hits = np.einsum("qdk->qd", counts[:, :, 1:])
        sizes = np.einsum("qdk->qd", counts).astype(np.int64)
        radii = np.minimum((sizes.cumsum(axis=1) < self.top.depth).sum(axis=1), self.distances - 1)
        if self.by_kind:
            near = _cells_within(counts, sizes, radii)
            self.top.add(queries.start, replace(near, rows=self.examples[near.rows]))
        elif self.needs_rows:
            self.top.add(queries.start, self._rows_within(words, spans, radii))
        else:
            near = _cells_within(counts, sizes, radii)
            self.top.add_gains(queries.start, near, shared_labels=near.rows)
        return sizes, hits.astype(np.int64)

    def _rows_within(self, words: np.ndarray, spans: np.ndarray, radii: np.ndarray) -> Neighbours:
        room, found = -1, 4 * self.entries_each * len(words)
        while found > room:
            room, entries = found, np.empty(found, np.int64)
            found = hamming.within(self.words, words, spans, radii, entries)
        entries = entries[:found]
        entries.sort()
        places, merged = entries & 0xFFFFFFFF, self.merged
        return Neighbours.of(len(words), entries >> 48, entries >> 32, merged.rows[places], merged.weights[places])


def _cells_within(counts: np.ndarray, sizes: np.ndarray, radii: np.ndarray) -> Neighbours:
    """An entry for each count within a query's radius. In place of a row, it has the count's column."""
    queries, distances = np.nonzero((np.arange(sizes.shape[1]) <= radii[:, None]) & (sizes > 0))
    cells = counts[queries, distances]
    ties, columns = np.nonzero(cells)
    return Neighbours.of(len(counts), queries[ties], distances[ties], columns, cells[ties, columns])
