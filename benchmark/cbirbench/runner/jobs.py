"""How many runs to do at once, when the user has not said."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing import current_process
from pathlib import Path, PurePosixPath

import psutil

from cbirbench.api.config import Config
from cbirbench.runner.spec import RunSpec
from cbirbench.scoring.threads import cores

_IMAGES_WORTH_A_WORKER = 200_000  # a head trains on them in about the time that a worker takes to start
_BYTES_FOR_A_WORKER = 3 << 30


def default_jobs(experiments: Sequence[Config], runs: Sequence[RunSpec]) -> int | None:
    """A head on cached features is too small to keep several cores busy, so a long grid of them gets a worker a core.

    Finished runs count too, so that a resumed grid gives each run the same threads.
    """
    whole = experiments[0]
    if whole.executor != "local" or current_process().daemon or not all(map(_is_given_by_name, experiments)):
        return None
    if not all(map(_trains_at_most_a_head, runs)):
        return None
    passes = [run.task.train_size * run.inputs.protocol.epochs for run in runs if run.recipe.method.encoder.stages]
    limits = cores() // (whole.threads or 1), memory() // _BYTES_FOR_A_WORKER
    return max(1, min(*limits, len(passes), sum(passes) // _IMAGES_WORTH_A_WORKER))


def _is_given_by_name(config: Config) -> bool:
    """A Python object stays in this process, since its author may be watching or debugging it."""
    return all(isinstance(given, str | Path | None) for given in (*config.methods, config.backbone, config.dataset))


def _trains_at_most_a_head(run: RunSpec) -> bool:
    """A method that needs the images even under `frozen` trains a network of its own, and can use every core."""
    if run.inputs.device != "cpu" or not run.inputs.protocol.frozen:
        return False
    return bool(run.codes) or not run.recipe.method.encoder.declines(replace(run.task, has_images=False))


def memory() -> int:
    """The bytes that this process may use, allowing for the limit of a container or a cluster's job."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        group = PurePosixPath(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # the file is absent, or says "max"
                limits.append(int(Path(f"/sys/fs/cgroup{folder}/memory.max").read_text()))
    return min(limits)
