"""Executing one run: fit, encode, index, time and score."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from cbirbench.api.codes import BinaryCodes, Codes
from cbirbench.api.encoder import Encoder, Role
from cbirbench.api.errors import RunError
from cbirbench.api.failures import explain
from cbirbench.api.images import Images
from cbirbench.registry.index_codes import encode_for
from cbirbench.results.arrays import RunArrays
from cbirbench.results.record import Health, Record, Timings
from cbirbench.runner.evaluation import as_scores, evaluate_codes, evaluate_inspection
from cbirbench.runner.spec import Failure, Outcome, Report, Resources, RunSpec
from cbirbench.runner.stages import trained_stages
from cbirbench.scoring.health import code_health
from cbirbench.scoring.metrics import Evaluation
from cbirbench.scoring.packing import sign_codes
from cbirbench.scoring.threads import limit_threads
from cbirbench.training.checkpoints import History
from cbirbench.training.context import RunContext
from cbirbench.training.devices import exact_float32, hardware, torch_threads
from cbirbench.training.images import subset, training_subset, without_labels
from cbirbench.training.seeding import own_randomness, seed_everything
from cbirbench.training.stopwatch import Stopwatch

TIMED_NEIGHBOURS = 100
_MOST_TIMED_QUERIES = 10_000


def execute(spec: RunSpec, resources: Resources, checkpoints: Path | None, report: Report) -> Outcome | Failure:
    try:
        with using(resources):
            if spec.codes:
                return _scored(spec, resources, context_for(spec, resources), *spec.codes)
            return _execute(spec, resources, checkpoints, report)
    except (torch.OutOfMemoryError, MemoryError):
        return Failure(f"out of memory on {resources.device}; try a smaller --batch-size or --image-size")
    except (Exception, SystemExit) as error:
        return Failure(explain(error))
    finally:
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()


@contextmanager
def using(resources: Resources) -> Iterator[None]:
    if resources.device.startswith("cuda"):
        torch.cuda.set_device(resources.device)
    with (
        torch_threads(resources.threads),
        limit_threads(resources.threads),
        threadpool_limits(resources.threads, "blas"),
        own_randomness(),
        exact_float32(),
    ):
        yield


def context_for(spec: RunSpec, resources: Resources, kind: type[RunContext] = RunContext) -> RunContext:
    device, inputs = torch.device(resources.device), spec.inputs
    clock = Stopwatch(device, hardware(device, resources.threads), resources.shared)
    augmenter = spec.augmentations.augmenter
    return kind(spec.task, inputs.protocol, inputs.repeat, spec.weights, inputs.precision, clock, augmenter=augmenter)


def _execute(spec: RunSpec, resources: Resources, checkpoints: Path | None, report: Report) -> Outcome:
    data, split, inputs = spec.data, spec.split, spec.inputs
    encoder_class = spec.recipe.configure(spec.task)[0]
    context = context_for(spec, resources)
    context.checkpoints, clock = checkpoints, context.stopwatch
    context.report = lambda stages, loss: report(min(1.0, stages / max(1, encoder_class.stages)), loss)
    # Rows sorted by id are sorted by class, which an encoder must not be able to read.
    shuffle = seed_everything(inputs.repeat).permutation
    train_rows, database_rows, query_rows = map(shuffle, (split.fitted_on, split.database, split.queries))
    train = training_subset(data, train_rows, spec.weights, clock, inputs.feature_precision)
    if not spec.task.has_labels:
        train = without_labels(train)
    database, queries = (
        subset(data, rows, spec.weights, clock, inputs.feature_precision) for rows in (database_rows, query_rows)
    )
    _warm_up()

    start = clock.now()
    encoder = encoder_class()
    encoder.fit(train, context)
    fitted = clock.now()
    database_codes = encoded_by(encoder, database, "database", spec)[database_rows.argsort()]
    query_codes = encoded_by(encoder, queries, "query", spec)[query_rows.argsort()]
    encoded = clock.now()

    def inspect(evaluation: Evaluation) -> None:
        evaluate_inspection(spec, evaluation, encoder.inspect(queries), query_rows.argsort())

    outcome = _scored(
        spec, resources, context, query_codes, database_codes, (fitted - start, encoded - fitted), inspect
    )
    state = {} if inputs.trial else {name: np.asarray(value) for name, value in encoder.state().items()}
    if unfit := [name for name, value in state.items() if value.dtype.kind not in "biuf"]:
        raise RunError(f"state() must hold arrays of numbers, since nothing is pickled, but '{unfit[0]}' is not one")
    return replace(outcome, state=state)


def _scored(
    spec: RunSpec,
    resources: Resources,
    context: RunContext,
    query_codes: Codes,
    database_codes: Codes,
    train_and_encode_seconds: tuple[float | None, float | None] = (None, None),
    inspect: Callable[[Evaluation], None] = lambda _: None,
) -> Outcome:
    data, split, inputs, clock = spec.data, spec.split, spec.inputs, context.stopwatch
    index = spec.recipe.configure(spec.task)[1]()
    index_seconds = clock.typical_seconds(partial(index.build, database_codes))
    neighbours = min(TIMED_NEIGHBOURS, len(database_codes))
    index.search(query_codes[:1], neighbours)  # compiles any kernel, off the clock
    step = -(-len(query_codes) // _MOST_TIMED_QUERIES)
    timed = query_codes[np.arange(0, len(query_codes), step)] if step > 1 else query_codes
    search_seconds = clock.typical_seconds(partial(index.search, timed, neighbours)) * len(query_codes) / len(timed)
    del index  # it may hold a copy of the codes, and so may the one that is scored
    evaluation = evaluate_codes(spec, query_codes, database_codes)
    inspect(evaluation)

    seconds = *train_and_encode_seconds, index_seconds, search_seconds
    last = context.histories[-1] if context.histories else History()
    record = Record(
        inputs,
        spec.task,
        spec.description,
        as_scores(spec, evaluation),
        Health(database_codes.bytes_per_image, *code_health(database_codes, data.labels[split.database])),
        Timings(*seconds, clock.hardware, resources.threads, clock.shared),
        [history.losses for history in context.histories],
        _libraries(*spec.weights.architecture.plugin.libraries),
        datetime.now(UTC).isoformat(timespec="microseconds"),
        split.sides,
        trained_stages(context),
        last.gradient_norms,
        terms=last.terms,
    )
    arrays = RunArrays(split.train, split.database, split.queries, database_codes, query_codes)
    return Outcome(record, arrays, {})


def encoded_by(encoder: Encoder, images: Images, role: Role, spec: RunSpec) -> Codes:
    task = spec.task
    codes = encode_for(spec.recipe.configure(task)[1], encoder, images, role)
    if not isinstance(codes, Codes):
        raise RunError(f"encode returned {type(codes).__name__}; wrap it in cbirbench.sign_codes, pack or RealCodes")
    if len(codes) != len(images):
        raise RunError(f"encode returned {len(codes)} codes for {len(images)} images")
    if task.bits and isinstance(codes, BinaryCodes) and codes.bits != task.bits:
        raise RunError(f"encode returned codes of {codes.bits} bits, but the task has {task.bits}")
    if (
        task.bits
        and not isinstance(codes, BinaryCodes)
        and 8 * codes.bytes_per_image > task.bits
        and role == "database"
    ):
        raise RunError(
            f"encode returned {codes.bytes_per_image} bytes an image, but the task has {task.bits} bits. "
            "If the codes have no bit length, set `uses_bits = False` on the encoder"
        )
    return codes


@cache
def _warm_up() -> None:
    """Compile the packing kernel before the clock starts."""
    sign_codes([[0.0]])


@cache
def _libraries(*of_the_backbone: str) -> dict[str, str]:
    names = ("cbirbench", "torch", *of_the_backbone, "numpy", "numba", "pillow")
    return {"python": platform.python_version(), "system": platform.system()} | {n: version(n) for n in names}
