"""Benchmarks, each beside its peer in the same run. They report ratios and assert only that results agree.

Run them with: pytest tests/speed --speed
"""

from collections import defaultdict

import numpy as np
import pytest

from cbirbench.scoring.threads import cores

_seconds = defaultdict(dict)


@pytest.fixture(autouse=True)
def _same_threads():
    import faiss
    import torch

    faiss.omp_set_num_threads(cores())
    torch.set_num_threads(cores())


@pytest.fixture
def timed(benchmark, request):
    """Time one side of a comparison. Tests that differ only in `side` are compared."""
    values = dict(request.node.callspec.params)
    side = values.pop("side")
    case = " ".join([request.node.originalname.removeprefix("test_"), *(f"{k}={v}" for k, v in values.items())])

    def run(work, rounds=7, warm=True):
        benchmark.group = case
        result = benchmark.pedantic(work, rounds=rounds, warmup_rounds=int(warm))
        _seconds[case][side] = benchmark.stats.stats.median
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    if _seconds:
        terminalreporter.section("medians, and the fastest peer's over cbirbench's")
    for case, sides in _seconds.items():
        peers = [seconds for side, seconds in sides.items() if side != "cbirbench"]
        if peers and "cbirbench" in sides:
            mine, theirs = sides["cbirbench"], min(peers)
            terminalreporter.line(f"{case:<78} {1e3 * mine:>10.2f} ms {1e3 * theirs:>10.2f} ms {theirs / mine:>8.2f}x")


@pytest.fixture(scope="session")
def codes():
    """Makes (codes, labels). Learned codes are HashNet's, trained here on overlapping Gaussian classes."""
    import torch

    from cbirbench import Batch, Outputs, Task
    from cbirbench_plugins.methods.hashnet import HashNet

    def points(count, rng):
        labels = rng.integers(10, size=count)
        return torch.from_numpy(rng.standard_normal((count, 16), "f4")) + 4 * torch.eye(16)[labels], labels

    def make(kind, rows, bits):
        rng = np.random.default_rng([rows, bits])
        if kind == "random":
            return rng.integers(2, size=(rows, bits), dtype=np.uint8), rng.integers(10, size=rows)
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Linear(64, bits))
        optimiser, loss = torch.optim.Adam(network.parameters(), 1e-2), HashNet(Task(bits, 10, 1, 1))
        for _ in range(300):
            x, labels = points(64, rng)
            optimiser.zero_grad()
            loss(Outputs(x, x, network(x).tanh()), Batch(torch.from_numpy(labels), None, None, 10)).backward()
            optimiser.step()
        x, labels = points(rows, rng)
        with torch.no_grad():
            return torch.cat([network(block) >= 0 for block in x.split(65536)]).numpy().view(np.uint8), labels

    made = {}
    return lambda *key: made[key] if key in made else made.setdefault(key, make(*key))
