import numpy as np
import pytest
import torch

import cbirbench

QUERIES, ROWS = 1000, 59_000


@pytest.mark.parametrize("side", ["cbirbench", "pytorch-metric-learning"])
@pytest.mark.parametrize(
    ("kind", "bits", "labels"),
    [("random", 64, "10"), ("learned", 64, "10"), ("random", 48, "1000"), ("random", 64, "several")],
)
def test_map(timed, codes, kind, bits, labels, side):
    from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator

    values, classes = codes(kind, QUERIES + ROWS, bits)
    rng, compare = np.random.default_rng(0), None
    if labels == "1000":
        classes = rng.integers(1000, size=len(values))
    if labels == "several":
        classes = (rng.random((len(values), 8)) < 0.2) | np.eye(8, dtype=bool)[classes % 8]

        def compare(a, b):
            return (a * b).sum(-1) > 0

    signs = values.astype(np.float32) * 2 - 1
    arrays = signs[:QUERIES], classes[:QUERIES], signs[QUERIES:], classes[QUERIES:]
    exact = cbirbench.score(*arrays)["map"]
    if side == "cbirbench":
        assert timed(lambda: cbirbench.score(*arrays), rounds=15)["map"] == exact
        return
    name, tensors = "mean_average_precision", [torch.from_numpy(array).float() for array in arrays]
    peer = AccuracyCalculator(include=(name,), k=None, device=torch.device("cpu"), label_comparison_fn=compare)
    assert timed(lambda: peer.get_accuracy(*tensors), rounds=1, warm=False)[name] == pytest.approx(exact, abs=0.01)
