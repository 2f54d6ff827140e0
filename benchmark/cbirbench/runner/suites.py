"""Turning `--suite` into the runs of its tasks, each of which is an ordinary board."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cbirbench.api.config import CODE_OPTIONS, DATA_OPTIONS, OPTIONS, Config
from cbirbench.api.dataset import Dataset, Listing
from cbirbench.api.errors import InputError, unknown
from cbirbench.io.console import log
from cbirbench.registry.plugins import Registry
from cbirbench.registry.suites import METRIC, SuiteDataset, SuiteFile, find_suite
from cbirbench.reports.boards import BoardKey
from cbirbench.results.suites import StoredSuite, StoredTask
from cbirbench.runner.listing import read_listing
from cbirbench.runner.planning import BoardPlan, Chooser, NothingToRun, checked_rows, plan
from cbirbench.runner.spec import RunSpec
from cbirbench.scoring.suite_statistics import queries_by_class

_FREE = ("data_dir", "plugin", "image_size")
_OF_ONE_DATASET = ("embeddings", *CODE_OPTIONS)


def suite_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given with `--suite`, which must leave its tasks as they are."""
    for name in (*_OF_ONE_DATASET, *DATA_OPTIONS):
        value = given.get(name)
        if name not in _FREE and value is not None and not (isinstance(value, list | dict) and not value):
            why = "A file of vectors fits one dataset" if name in _OF_ONE_DATASET else "A suite fixes data and splits"
            raise InputError(
                f"{why}, so {OPTIONS[name].flag} cannot go with --suite. Leave it out, or run one task with --dataset."
            )
    if given.get("rank_by", METRIC) != METRIC:
        raise InputError(f"A suite is ranked by {METRIC}. Leave out --rank-by; each task's board has every metric.")
    return {**given, "rank_by": METRIC}


class SuitePlanner:
    """Each dataset is listed and sampled once, for all its tasks and backbones."""

    def __init__(self, chooser: Chooser) -> None:
        self.chooser = chooser
        self._listings: dict[str, tuple[Dataset, Listing]] = {}

    def plan(self, config: Config) -> tuple[list[tuple[BoardPlan, RunSpec]], StoredSuite]:
        if config.sweeps:
            raise InputError("A suite scores test data, so it cannot go with a sweep. Use --tune, or name variants.")
        registry = Registry(config.plugin)
        checked_rows(config, registry)
        suite = find_suite(config.suite, registry)
        configs = dataset_configs(suite, config, registry)
        listings = self._listed(suite, configs, registry)
        runs, tasks, sizes, refusals = [], [], [], []
        for task in suite.tasks:
            name = task.dataset.name
            of_task = replace(configs[name], split=task.split, test_site=task.test_site)
            try:
                own = plan(of_task, self.chooser, listed=listings[name])
                runs += own
            except NothingToRun as refusal:  # every row then lacks this task
                own = refusal.declined
                refusals.append(refusal)
                log(str(refusal))
            except InputError as error:
                raise InputError(f"{name}, in the suite {suite.name}: {error}") from error
            board, specs = own[0][0], [spec for _, spec in own[: suite.repeats]]
            _check_classes(board, suite)
            key = BoardKey.planned([spec.inputs for spec in specs], config.cutoffs).short
            public_name = "" if listings[name][0].private else name
            tasks.append(StoredTask(task.kind, public_name, task.split, board.data.fingerprint, key))
            sizes.append(board.protocol.image_size)
        if not runs:
            raise refusals[0]
        rules = suite.repeats, suite.fewest_queries
        return runs, StoredSuite(suite.name, suite.version, *rules, tuple(tasks), tuple(sizes))

    def _listed(
        self, suite: SuiteFile, configs: Mapping[str, Config], registry: Registry
    ) -> dict[str, tuple[Dataset, Listing]]:
        """All are read before any is decoded, so that every fault is named at once."""
        found, problems = {}, []
        for name, config in configs.items():
            key = repr([getattr(config, option) for option in DATA_OPTIONS if option != "image_size"])
            try:
                found[name] = self._listings[key] = self._listings.get(key) or read_listing(config, registry)
            except InputError as error:
                problems.append(f"{name}: {error}")
        if problems:
            raise InputError("\n  ".join([f"Some datasets of the suite {suite.name} cannot be read:", *problems]))
        return found


def dataset_configs(suite: SuiteFile, config: Config, registry: Registry) -> dict[str, Config]:
    """By name, with all but a task's split. Nothing is downloaded: every dataset that is missing is named."""
    if config.data_dir is not None and not config.data_dir.is_dir():
        raise InputError(f"--data-dir {config.data_dir} is not a folder. It holds a folder for each dataset.")
    datasets = {task.dataset.name: task.dataset for task in suite.tasks}
    configs, missing = {}, []
    for name, dataset in datasets.items():
        try:
            place = _located(dataset, config.data_dir, suite.folder, registry)
            configs[name] = replace(config, suite=None, repeats=suite.repeats, **place, **dataset.options)
        except InputError as error:
            missing.append(f"{name}: {error}")
    if missing:
        where = f"in {config.data_dir}" if config.data_dir else "here, and no --data-dir was given"
        problem = f"Of the {len(datasets)} datasets of the suite {suite.name}, these are not {where}:"
        raise InputError("\n  ".join([problem, *missing]))
    return configs


def _located(wanted: SuiteDataset, data_dir: Path | None, beside: Path, registry: Registry) -> dict[str, Any]:
    """The values of --dataset and --data-dir. A named dataset that has no folder there may be in the cache."""
    names: Sequence[str] = registry.names("dataset")
    if wanted.path is None and wanted.name in names:
        dataset, folder = registry.dataset(wanted.name), data_dir and data_dir / wanted.name
        for place in [folder, None] if folder and folder.is_dir() else [None]:
            if dataset.is_present(place):
                return {"dataset": wanted.name, "data_dir": place}
        raise InputError(dataset.how_to_get())
    given = Path(wanted.path or wanted.name).expanduser()
    paths = dict.fromkeys(folder / given for folder in (data_dir, beside) if folder)
    if found := next(filter(Path.exists, paths), None):
        return {"dataset": found, "data_dir": None}
    hint = "" if wanted.path else f" {unknown('dataset', wanted.name, names)}"
    raise InputError(f"There is no folder or file {' or '.join(map(str, paths))}.{hint}")


def _check_classes(board: BoardPlan, suite: SuiteFile) -> None:
    data, rows = board.data, np.concatenate([split.queries for split in board.splits])
    if (most := queries_by_class(rows, data.labels[rows], len(data.classes)).max()) < suite.fewest_queries:
        raise InputError(
            f"In the '{board.config.split}' split of {data.title}, no class has more than {most} queries, so the "
            f"suite {suite.name} would leave them all out. Use more images, or set a lower `fewest-queries`."
        )
