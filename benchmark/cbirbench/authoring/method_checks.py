"""The contract of a method, and so of its encoder."""

from dataclasses import dataclass, field
from functools import cache, partial
from typing import cast

import numpy as np
from safetensors.numpy import load
from torch import Tensor, nn

from cbirbench.api.codes import Codes, RealCodes
from cbirbench.api.config import Config
from cbirbench.api.errors import InputError, RunError
from cbirbench.api.failures import explain
from cbirbench.authoring import fake_gpu, untrained
from cbirbench.authoring.sample import Sample, SampleBackbone, Scrambled
from cbirbench.authoring.verdicts import Checks, NotChecked, require
from cbirbench.io.console import quietly
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import resolve
from cbirbench.results.store import state_bytes
from cbirbench.runner.planning import BoardPlan, plan_board
from cbirbench.runner.single_run import context_for, encoded_by, execute, using
from cbirbench.runner.spec import Failure, Outcome, Resources, RunSpec
from cbirbench.training.images import subset, training_subset
from cbirbench.training.loading import as_input, as_tensor
from cbirbench.training.step import Stage, in_float32

_RESOURCES = Resources("cpu", 1, shared=False)
_BITS = (16, 24, 32, 64, 8)


@dataclass
class _WatchingContext(fake_gpu.FakeGpuContext):
    """Also looks at each stage's network for tensors that would not train. A loss has a check of its own."""

    doubts: list[str] = field(default_factory=list)

    def run_stage(self, stage: Stage) -> None:
        def run(network: nn.Module) -> Tensor:
            outputs = in_float32(network.train()(as_input(as_tensor(stage.inputs[: stage.batch_size]))))
            return outputs.features.sum() + outputs.z.sum() + outputs.h.sum()

        self.doubts += untrained.doubts_about_built(stage.network, run)
        super().run_stage(stage)


def _board(registry: Registry, dataset: type[Sample], protocol: str) -> BoardPlan:
    options = {"backbone": SampleBackbone, "device": "cpu", "precision": "float32"}
    with quietly():
        return plan_board(Config.of(dataset=dataset, protocol=protocol, **options), registry)


def _outcome(spec: RunSpec) -> Outcome:
    with quietly():
        outcome = execute(spec, _RESOURCES, None, lambda share, loss: None)
    if isinstance(outcome, Failure):
        raise RunError(outcome.reason)
    return outcome


def _alike(one: Codes, other: Codes) -> bool:
    if isinstance(one, RealCodes):  # sums may run in another order in a batch of another size
        return np.allclose(one.values, other.values, rtol=0, atol=1e-4 * abs(one.values).max())
    return np.array_equal(one.values, other.values)


def _same_codes(one: Outcome, other: Outcome) -> bool:
    sides = ("query_codes", "database_codes")
    return all(np.array_equal(getattr(one.arrays, s).values, getattr(other.arrays, s).values) for s in sides)


def method_checks(registry: Registry, name: str) -> Checks:
    @cache
    def specs(protocol: str, dataset: type[Sample] = Sample) -> list[RunSpec]:
        """At the first two lengths that it takes. A method that declines `frozen` is checked under `finetune`."""
        recipe, board = resolve(registry, name), _board(registry, dataset, protocol)
        wanted = [board.spec(recipe, bits, 0) for bits in (_BITS if recipe.method.encoder.uses_bits else [None])]
        if taken := [spec for spec in wanted if not recipe.declines(spec.task)]:
            return taken[:2]
        if protocol == "frozen":
            return specs("finetune") if dataset is Sample else specs("finetune", dataset)
        raise InputError(f"it declines the sample data, so it cannot be checked: {recipe.declines(wanted[0].task)}")

    outcome = cache(_outcome)

    def is_repeatable() -> None:
        require(
            _same_codes(outcome(specs("frozen")[0]), _outcome(specs("frozen")[0])),
            "two runs with one seed gave different codes. Seed any generator of your own from context.seed, as in "
            "np.random.default_rng(context.seed) or random_state=context.seed; torch's global one is seeded for you",
        )

    def is_blind() -> None:
        require(
            _same_codes(outcome(specs("frozen")[0]), _outcome(specs("frozen", Scrambled)[0])),
            "its codes changed when only the queries' labels and masks did. Learn from `train` alone",
        )

    def encoded_again(protocol: str, batches: list[slice], problem: str) -> None:
        spec = specs(protocol)[0]
        first = outcome(spec)
        with using(_RESOURCES), quietly():
            context, encoder = context_for(spec, _RESOURCES), spec.recipe.configure(spec.task)[0]()
            encoder.load(load(state_bytes(first.state)), context)
            sides = (
                ("query", spec.split.queries, first.arrays.query_codes),
                ("database", spec.split.database, first.arrays.database_codes),
            )
            for role, rows, codes in sides:
                for batch in batches:
                    images = subset(spec.data, rows[batch], spec.weights, context.stopwatch)
                    require(_alike(codes[batch], encoded_by(encoder, images, role, spec)), problem)  # type: ignore[arg-type]

    @cache
    def watched() -> _WatchingContext:
        return cast(_WatchingContext, context_for(specs("finetune")[0], _RESOURCES, _WatchingContext))

    def steps_on_a_fake_gpu() -> None:
        spec = specs("finetune")[0]
        with using(_RESOURCES), quietly():
            context = watched()
            train = training_subset(spec.data, spec.split.train, spec.weights, context.stopwatch)
            try:
                spec.recipe.configure(spec.task)[0]().fit(train, context)
            except (RunError, NotChecked):
                raise
            except Exception as error:
                raise NotChecked(f"fit cannot go on from a stage that was not trained: {explain(error)}") from None

    lost = (
        "after load(state()) it gave other codes for the same images. Put all that fit learned into state(), and "
        "let encode use no randomness and no order of the images"
    )
    leans = (
        "an image's code changed when it was encoded with other images. Take means and thresholds from the "
        "training images in fit, not from the images that encode is given, and run networks in evaluation mode"
    )
    yield "trains, and gives one code of the right length an image", lambda: list(map(outcome, specs("frozen")))
    yield "gives the same codes from the same seed", is_repeatable
    yield "does not see the queries' labels or masks", is_blind
    yield "saves and loads", partial(encoded_again, "frozen", [slice(None)], lost)
    few = [slice(0, 1), slice(1, 2), slice(2, 24, 4)]
    yield "codes each image on its own", partial(encoded_again, "frozen", few, leans)
    yield "does all that under finetune too", partial(encoded_again, "finetune", [slice(None), *few], lost)
    if outcome(specs("finetune")[0]).record.stages:
        yield fake_gpu.CHECK, steps_on_a_fake_gpu
        yield untrained.CHECK, lambda: untrained.warn_of(watched().doubts)
