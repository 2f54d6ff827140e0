from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cbirbench.nn import draw_tuples


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8))
def test_draws_are_exactly_the_possible_tuples(labels):
    torch.manual_seed(0)
    t, rows = draw_tuples(torch.tensor(labels), 1500), range(len(labels))
    drawn = torch.stack([t.anchor, t.positive, t.negative, t.second_negative], dim=2)
    triplets = {(a, p, n) for a in rows for p in rows for n in rows if a != p and labels[a] == labels[p] != labels[n]}
    quadruplets = {(a, p, n, m) for a, p, n in triplets for m in rows if labels[m] not in (labels[a], labels[n])}
    assert set(map(tuple, drawn[t.triplet][:, :3].tolist())) == triplets
    assert set(map(tuple, drawn[t.quadruplet].tolist())) == quadruplets


def test_members_are_uniform_over_images_not_classes():
    torch.manual_seed(0)
    counts = Counter(draw_tuples(torch.tensor([1, 0, 2, 1, 0, 0]), 40_000).negative[0].tolist())
    assert counts == pytest.approx(dict.fromkeys([1, 2, 4, 5], 10_000), rel=0.05)
