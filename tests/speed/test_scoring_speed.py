import numpy as np
import pytest
import torch

import cbirbench

QUERIES, ROWS = 1000, 59_000
SIDES = pytest.mark.parametrize("side", ["cbirbench", "pytorch-metric-learning"])


def labelled(labels, classes):
    """`classes` runs from 0 to 9. `labels` is a number of classes, or "several" for several labels an image."""
    rng = np.random.default_rng(0)
    if labels == "several":
        return (rng.random((len(classes), 8)) < 0.2) | np.eye(8, dtype=bool)[classes % 8]
    return classes % int(labels) if int(labels) <= 10 else rng.integers(int(labels), size=len(classes))


def compare(timed, values, classes, side, index, rounds, tolerance):
    from pytorch_metric_learning.evaluation import AccuracyCalculator

    arrays = values[:QUERIES], classes[:QUERIES], values[QUERIES:], classes[QUERIES:]
    exact = cbirbench.score(*arrays, index=index)["map"]
    if side == "cbirbench":
        assert timed(lambda: cbirbench.score(*arrays, index=index), rounds, warm=False)["map"] == exact
        return
    name, tensors = "mean_average_precision", [torch.from_numpy(array).float() for array in arrays]
    share_a_label = (lambda a, b: (a * b).sum(-1) > 0) if classes.ndim == 2 else None
    peer = AccuracyCalculator(include=(name,), k=None, device=torch.device("cpu"), label_comparison_fn=share_a_label)
    assert timed(lambda: peer.get_accuracy(*tensors), rounds=1, warm=False)[name] == pytest.approx(exact, abs=tolerance)


@SIDES
@pytest.mark.parametrize(
    ("kind", "bits", "labels"),
    [("random", 64, "10"), ("learned", 64, "10"), ("random", 48, "1000"), ("random", 64, "several")],
)
def test_map(timed, codes, kind, bits, labels, side):
    values, classes = codes(kind, QUERIES + ROWS, bits)
    compare(timed, values.astype(np.float32) * 2 - 1, labelled(labels, classes), side, None, rounds=15, tolerance=0.01)


@SIDES
@pytest.mark.parametrize(
    ("kind", "index", "labels"),
    [
        ("random", "cosine", "10"),
        ("clustered", "cosine", "10"),
        ("clustered", "l2", "2"),
        ("random", "l2", "1000"),
        ("clustered", "cosine", "several"),
    ],
)
def test_map_of_real_vectors(timed, kind, index, labels, side):
    rng = np.random.default_rng(1)
    vectors, classes = rng.standard_normal((QUERIES + ROWS, 768), np.float32), rng.integers(10, size=QUERIES + ROWS)
    if kind == "clustered":
        vectors += 1 + 0.3 * rng.standard_normal((10, 768), np.float32)[classes]
    if index == "cosine":  # the peer ranks by L2, which is then the same order
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    compare(timed, vectors, labelled(labels, classes), side, index, rounds=3, tolerance=1e-4)
