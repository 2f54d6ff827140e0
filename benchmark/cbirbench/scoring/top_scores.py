"""Scores that need more of the first places than whether they are relevant."""

from collections.abc import Sequence

from cbirbench.scoring.classification import Predictions
from cbirbench.scoring.neighbours import Neighbours
from cbirbench.scoring.relevance import Relevance
from cbirbench.scoring.votes import vote


class TopScores:
    """It is given the nearest `depth` images of a few queries at a time, in any order and from any thread."""

    def __init__(self, relevance: Relevance, voters: Sequence[int]) -> None:
        self.relevance, self.voters = relevance, voters
        self.depth = max(voters, default=0)
        self._votes: dict[int, list[Predictions]] = {}

    def add(self, first: int, near: Neighbours) -> None:
        labels = self.relevance.database[near.rows]
        self._votes[first] = [vote(near, labels, self.relevance.classes, voters, first) for voters in self.voters]

    def predictions(self) -> dict[int, Predictions]:
        pieces = [self._votes[first] for first in sorted(self._votes)]
        return {voters: Predictions.joined([piece[i] for piece in pieces]) for i, voters in enumerate(self.voters)}
