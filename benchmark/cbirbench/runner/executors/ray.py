"""Executing runs on a Ray cluster whose nodes share no disk."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from cbirbench.api.errors import InputError
from cbirbench.data.pixels import ImageCache, Source
from cbirbench.data.resizing import Resized
from cbirbench.io.cache import cache_root
from cbirbench.io.digests import array_digest
from cbirbench.runner.executors.local import Executor, Worker
from cbirbench.runner.single_run import execute
from cbirbench.runner.spec import Failure, Outcome, Report, Resources, RunSpec
from cbirbench.scoring.threads import cores
from cbirbench.training.devices import choose

if not os.environ.get("RAY_ADDRESS"):
    # Ray reads these when it is imported. A cluster of our own needs no network, so it listens only on loopback.
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise InputError('--executor ray needs Ray. Run: pip install "ray"') from None

_CHUNK = 32 << 20
_RETRIES = 3


class _FileServer:
    """An actor on the machine that has the images and the weights. It hands out files of that machine's cache."""

    def __init__(self, cache: str) -> None:
        os.environ["CBIRBENCH_CACHE"] = cache
        self.datasets: dict[str, ImageCache] = {}

    def open(self, name: str, images: bytes, size: int) -> None:
        self.datasets[name] = cloudpickle.loads(images)
        self.stored(name, size, np.arange(0))  # decodes them at this size, if nothing has yet

    def stored(self, name: str, size: int, rows: np.ndarray) -> list[Resized]:
        return self.datasets[name].stored(size, rows)

    def read(self, file: Path, offset: int) -> bytes:
        with file.open("rb") as handle:
            handle.seek(offset)
            return handle.read(_CHUNK)


def _copy(source: Any, theirs: Path, mine: Path) -> None:
    with mine.open("wb") as handle:
        while chunk := ray.get(source.read.remote(theirs, handle.tell())):
            handle.write(chunk)


def _fetch_images(source: Any, name: str, images: bytes, size: int) -> Source:
    def read(rows: np.ndarray) -> Iterator[Resized]:
        step = max(1, _CHUNK // (4 * size**2))  # an image and its mask have four channels at most
        for start in range(0, len(rows), step):
            yield from ray.get(source.stored.remote(name, size, rows[start : start + step]))

    ray.get(source.open.remote(name, images, size))
    return read


@ray.remote(max_retries=_RETRIES, max_calls=0)
def _execute(request: bytes, source: Any) -> Outcome | Failure:
    spec, resources, weights = cloudpickle.loads(request)
    images: ImageCache = spec.data.images
    images.fetch = partial(_fetch_images, source, array_digest(images.keys), cloudpickle.dumps(images))
    if spec.codes is None:
        spec.weights.keep(partial(_copy, source, weights))
    shared = resources.device == "cpu" and resources.threads < cores()
    outcome = execute(spec, replace(resources, shared=shared), None, lambda share, loss: None)
    # The files of this node cannot be read from any other.
    return replace(outcome, arrays=outcome.arrays.in_memory()) if isinstance(outcome, Outcome) else outcome


class RayWorker(Worker):
    """One task at a time. Ray tries a task again, from its start, if its worker or node dies."""

    in_another_process = True

    def __init__(self, resources: Resources, source: Any) -> None:
        super().__init__(resources)
        self.source, self.stopped = source, False

    def execute(self, spec: RunSpec, checkpoints: Path, report: Report) -> Outcome | Failure:
        needs = {"num_cpus": self.resources.threads, "num_gpus": int(self.resources.device != "cpu")}
        request = cloudpickle.dumps((spec, self.resources, spec.weights.file))
        report(0.0, None)
        task = _execute.options(**needs).remote(request, self.source)
        while not ray.wait([task], timeout=0.2)[0]:
            if self.stopped:
                ray.cancel(task, force=True)
                return Failure("it was interrupted")
        report(1.0, None)
        try:
            return ray.get(task)
        except ray.exceptions.RayError as error:
            return Failure(f"Ray could not finish it in {1 + _RETRIES} tries: {error}")

    def stop(self) -> None:
        self.stopped = True


class RayExecutor(Executor):
    """Joins the cluster at RAY_ADDRESS, or starts one on this machine. By default a run has one core or one GPU."""

    def __init__(self, device: str, jobs: int | None, threads: int | None) -> None:
        super().__init__(device, jobs, threads)
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            try:
                address = os.environ.get("RAY_ADDRESS") or "local"
                ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
            except ConnectionError as error:
                raise InputError(f"The Ray cluster cannot be reached ({error}). Check RAY_ADDRESS.") from None
        has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
        if device == "mps" or (device == "cuda" and not has_gpus):
            self.close()
            raise InputError(f"--device {device}: the Ray cluster has no such GPU. Use --device cpu.")
        if device == "auto":
            self.device = "cuda" if has_gpus else "cpu"

    def choose(self, device: str, precision: str) -> tuple[str, str]:
        if self.device != "cuda":
            return choose(self.device, precision)
        return ray.get(ray.remote(num_gpus=1)(choose).remote("cuda", precision))

    def _resources(self, runs: int) -> list[Resources]:
        threads, slots = self.threads or 1, 0
        for node in (node["Resources"] for node in ray.nodes() if node["Alive"]):
            by_cores = int(node.get("CPU", 0) // threads)
            slots += min(by_cores, int(node.get("GPU", 0))) if self.device == "cuda" else by_cores
        if not slots:
            raise InputError(f"No node of the Ray cluster has {threads} cores for a run. Use fewer --threads.")
        device = "cuda:0" if self.device == "cuda" else "cpu"
        return [Resources(device, threads, shared=False) for _ in range(min(self.jobs or slots, runs))]

    def _start(self, resources: list[Resources]) -> list[Worker]:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        source = ray.remote(num_cpus=0, scheduling_strategy=here)(_FileServer).remote(str(cache_root()))
        return [RayWorker(own, source) for own in resources]

    def close(self) -> None:
        super().close()
        if self._connected_here:
            ray.shutdown()
