"""Experiments from end to end, for the command and for Python alike."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cbirbench.api.config import Config
from cbirbench.api.errors import RunError
from cbirbench.data.split import Split
from cbirbench.io.console import log, results_only
from cbirbench.reports.backbones import backbone_of
from cbirbench.reports.boards import Board, boards_of
from cbirbench.reports.leaderboard import write_leaderboard
from cbirbench.reports.suite_tables import suite_summaries
from cbirbench.reports.suites import SuiteBoard, suite_boards
from cbirbench.reports.summaries import summaries
from cbirbench.results.record import MADE_ELSEWHERE
from cbirbench.results.store import Store
from cbirbench.results.suites import StoredSuite, add_suites
from cbirbench.runner.executors.local import Executor
from cbirbench.runner.experiment_files import experiments_from
from cbirbench.runner.jobs import default_jobs
from cbirbench.runner.planning import plan
from cbirbench.runner.progress import GridProgress
from cbirbench.runner.scheduler import Scheduler
from cbirbench.runner.spec import RunSpec
from cbirbench.runner.suites import SuitePlanner
from cbirbench.runner.tuning import Study, run_trials

if TYPE_CHECKING:
    import pandas

_MAY_BE_MISSING = ("map", "map_std", "share_of_real", "score", "score_low", "score_high", "mean_rank")


@dataclass(frozen=True)
class Results:
    boards: list[Board]  # not those of a suite's tasks, which the suite holds
    failures: list[str]
    suites: list[SuiteBoard]

    @property
    def summaries(self) -> list[dict[str, Any]]:
        return [*suite_summaries(self.suites), *summaries(self.boards)]


@dataclass(frozen=True)
class _Grid:
    studies: list[Study]
    scheduler: Scheduler
    suites: list[StoredSuite]
    plain: set[str]  # the keys of the runs that were asked for outside any suite


def run(methods: Any = None, bits: Any = None, *, dry_run: bool = False, **options: Any) -> "pandas.DataFrame":
    """Do what `bench run` does, and return one row for each method, backbone and bit length.

    `methods` holds names, `Method`s, or `Loss` and `Encoder` classes. Options have the command's names, with
    underscores: `dataset` or `suite`, `data_dir`, `protocol`, `repeats`, `set={"METHOD.PARAM": value}` and so on.
    Bad input raises `InputError` before any training. If a run fails, the others finish and are stored, and
    then `RunError` is raised.
    """
    import pandas

    experiments = experiments_from({"methods": methods, "bits": bits, **options})
    if dry_run:
        return pandas.DataFrame(preview(experiments))
    results = run_experiments(experiments)
    if results.failures:
        raise RunError("\n".join(results.failures))
    table = pandas.DataFrame(results.summaries)
    kinds = {"bits": "Int64", "rank": "Int64"} | dict.fromkeys(_MAY_BE_MISSING, float)
    return table.astype({name: kind for name, kind in kinds.items() if name in table})


@contextmanager
def _planned(experiments: Sequence[Config], splits: Mapping[int, Split] | None = None) -> Iterator[_Grid]:
    whole = experiments[0]  # they all agree on the options that are for the whole grid
    kind = Executor
    if whole.executor == "ray":
        from cbirbench.runner.executors.ray import RayExecutor

        kind = RayExecutor
    with results_only(), closing(kind(whole.device, 1 if whole.retime else whole.jobs, whole.threads)) as executor:
        planner = SuitePlanner(executor.choose)
        suites = [planner.plan(experiment) for experiment in experiments if experiment.suite is not None]
        plain = [run for one in experiments if one.suite is None for run in plan(one, executor.choose, splits)]
        planned = [*(run for runs, _ in suites for run in runs), *plain]
        distinct = list({spec.inputs.key: (board, spec) for board, spec in planned}.values())
        studies = [Study(board, spec) for board, spec in distinct[whole.share]]
        runs = [study.spec for study in studies for _ in range(1 + study.left)]
        executor.jobs = executor.jobs or default_jobs(experiments, runs)
        scheduler = Scheduler(Store(whole.out.absolute()), executor, GridProgress(runs), whole.retime)
        yield _Grid(studies, scheduler, [stored for _, stored in suites], {spec.inputs.key for _, spec in plain})


def run_experiments(experiments: Sequence[Config], splits: Mapping[int, Split] | None = None) -> Results:
    """A published row is trained again on its own `splits`, by repeat."""
    rank_by = min(experiments, key=lambda experiment: experiment.suite is not None).rank_by
    with _planned(experiments, splits) as grid:
        studies, scheduler = grid.studies, grid.scheduler
        scheduler.store.create()
        add_suites(scheduler.store.root, grid.suites)
        planned = [study.spec for study in studies]
        with_runs = {spec.data for spec in planned if scheduler.store.folder(spec.inputs.key).exists()}
        for data in {spec.data for spec in planned}:
            scheduler.store.add_dataset(data, data in with_runs)
        try:
            with scheduler.progress:
                run_trials(studies, scheduler.complete)
                specs = [study.winner() for study in studies]
                scheduler.complete(specs)
        finally:
            write_leaderboard(scheduler.store, list(scheduler.records.values()), rank_by)
        if scheduler.progress.skipped:
            log(f"{scheduler.progress.skipped} of {scheduler.progress.runs} runs were already in {experiments[0].out}")

    def row_of(spec: RunSpec) -> tuple[Any, ...]:
        return spec.recipe.label, spec.inputs.bits, spec.data, spec.inputs.split, spec.inputs.protocol

    failed = [spec for spec in specs if spec in scheduler.failures]
    broken = set(map(row_of, failed))
    records = {
        study: scheduler.records[spec] for study, spec in zip(studies, specs, strict=True) if row_of(spec) not in broken
    }
    boards = boards_of([record for study, record in records.items() if study.spec.inputs.key in grid.plain], rank_by)
    failures = [f"{scheduler.progress.name(spec)} failed: {scheduler.failures[spec]}" for spec in failed]
    return Results(boards, failures, suite_boards(grid.suites, records.values()))


def preview(experiments: Sequence[Config]) -> list[dict[str, Any]]:
    """What would run, and what is already done. Nothing is trained, and nothing is written to the results."""
    with _planned(experiments) as grid:
        rows, scheduler = [], grid.scheduler
        for study in grid.studies:
            while study.left and (record := scheduler.stored(study.ask())):
                study.tell(record)
            spec = study.winner()
            inputs = spec.inputs
            rows.append(
                {
                    "method": inputs.method,
                    "variant": spec.description.variant,
                    "bits": inputs.bits,
                    "dataset": spec.description.dataset,
                    "split": inputs.split,
                    "test_site": spec.description.test_site,
                    "protocol": MADE_ELSEWHERE if spec.codes else inputs.protocol.name,
                    "backbone": backbone_of(inputs.protocol, spec.description.own_weights),
                    "repeat": inputs.repeat + 1,
                    "trials_left": study.left,
                    "status": "done" if not study.left and scheduler.stored(spec) else "to run",
                }
            )
        return rows
