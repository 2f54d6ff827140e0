"""An experiment from end to end, for the command and for Python alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from cbirbench.api.errors import RunError
from cbirbench.api.method import Method
from cbirbench.data.console import results_only, tell
from cbirbench.reports.boards import Board, boards_of
from cbirbench.reports.leaderboard import write_leaderboard
from cbirbench.reports.summaries import summaries
from cbirbench.results.store import Store
from cbirbench.runs.experiment import Experiment
from cbirbench.runs.grid import Grid
from cbirbench.runs.planning import plan
from cbirbench.runs.spec import Seat
from cbirbench.runs.workers import SpawnedWorker, Worker
from cbirbench.scoring.threads import cores

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Results:
    boards: list[Board]
    failures: list[str]


def run(methods: Sequence[str | Method], bits: Sequence[int] = (64,), **options: Any) -> "pandas.DataFrame":
    """Do what `bench run` does, and return one row for each method and bit length.

    Options have the command's names, with underscores: `dataset`, `data_dir`, `protocol`, `repeats`, `out`,
    `set={"METHOD.PARAM": value}` and so on. Bad input raises `InputError` before any training. If a run fails,
    the others finish and are stored, and then `RunError` is raised.
    """
    import pandas

    results = run_experiment(Experiment.from_options({"methods": methods, "bits": bits, **options}))
    if results.failures:
        raise RunError("\n".join(results.failures))
    return pandas.DataFrame(summaries(results.boards)).astype({"bits": "Int64", "map_std": float})


def run_experiment(experiment: Experiment) -> Results:
    with results_only():
        specs = plan(experiment)
        store = Store(experiment.out.absolute())
        store.create()
        for catalogue in {spec.catalogue for spec in specs}:
            store.add_dataset(catalogue)
        grid = Grid(specs, store)
        if grid.records:
            tell(f"{len(grid.records)} of {len(specs)} runs are already in {experiment.out}")
        try:
            if grid.missing:
                grid.complete(_workers(experiment, specs[0].inputs.device, len(grid.missing)))
        finally:
            write_leaderboard(store, list(grid.records.values()), experiment.rank_by)
    failed_rows = {(spec.recipe, spec.inputs.bits, spec.catalogue) for spec in grid.failures}
    whole = [
        r for spec, r in grid.records.items() if (spec.recipe, spec.inputs.bits, spec.catalogue) not in failed_rows
    ]
    failures = [f"{spec.label} failed: {reason}" for spec, reason in grid.failures.items()]
    return Results(boards_of(whole, experiment.rank_by), failures)


def _workers(experiment: Experiment, device: str, runs: int) -> list[Worker]:
    cards = torch.cuda.device_count() if device == "cuda" else 1
    jobs = min(experiment.jobs or cards, runs)
    threads = experiment.threads or max(1, cores() // (experiment.jobs or jobs))
    devices = [f"cuda:{job % cards}" if device == "cuda" else device for job in range(jobs)]
    seats = [Seat(name, threads, shared=devices.count(name) > 1) for name in devices]
    return [Worker(seats[0])] if jobs == 1 else [SpawnedWorker(seat) for seat in seats]
