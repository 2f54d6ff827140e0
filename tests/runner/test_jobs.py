"""How many runs a grid does at once by default."""

import pytest

import cbirbench
from cbirbench.results.store import Store
from cbirbench.runner import jobs
from cbirbench.runner.experiment_files import experiments_from
from cbirbench.runner.run import _planned
from cbirbench_plugins.methods.dsh import DSH

GIGABYTE = 1 << 30
LONG = {"methods": "dsh,ath,lsh", "bits": [8], "repeats": 5, "epochs": 10_000}  # 10 runs train, on 420,000 images each


class Mine(DSH):
    name = "mine"


@pytest.mark.parametrize(
    ("changes", "gigabytes", "expected"),
    [
        ({}, 64, 8),
        ({}, 10, 3),
        ({}, 2, 1),
        ({"threads": 4}, 64, 2),
        ({"repeats": 2}, 64, 4),
        ({"epochs": 1000}, 64, 2),
        ({"epochs": 30}, 64, 1),
        ({"jobs": 5}, 64, 5),
        ({"retime": True}, 64, 1),
        ({"protocol": "finetune"}, 64, 1),
        ({"methods": "dsh,ath,sre-cbir"}, 64, 1),
        ({"methods": ["ath", Mine]}, 64, 1),
    ],
)
def test_only_a_long_grid_of_heads_gets_a_worker_a_core(small, monkeypatch, changes, gigabytes, expected):
    monkeypatch.setattr(jobs, "cores", lambda: 8)
    monkeypatch.setattr(jobs, "memory", lambda: gigabytes * GIGABYTE)
    with _planned(experiments_from(small | {"threads": None} | LONG | changes)) as grid:
        assert len(grid.scheduler.executor._resources(runs=100)) == expected


def test_such_runs_say_that_they_shared_the_machine(small, monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "cores", lambda: 2)
    monkeypatch.setattr(jobs, "memory", lambda: 8 * GIGABYTE)
    monkeypatch.setattr(jobs, "_IMAGES_WORTH_A_WORKER", 1)
    cbirbench.run("dsh,csq", [8], **small)
    assert [record.timings.shared_device for record in Store(tmp_path / "results").records()] == [True, True]
