"""The contracts of losses, attention blocks and hash layers."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cbirbench.api.loss import Batch, Loss, Outputs
from cbirbench.api.task import Task
from cbirbench.authoring import fake_gpu, untrained
from cbirbench.authoring.fake_gpu import fake
from cbirbench.authoring.verdicts import Checks, require
from cbirbench.nn.similarity import SimilarityLoss
from cbirbench.training.backbone import TrainableTrunk
from cbirbench.training.context import views_of
from cbirbench.training.seeding import own_randomness, seed_everything
from cbirbench.training.terms import total_and_terms

_IMAGES, _BITS, _CLASSES, _FEATURES = 12, 256, 4, 32
_MIXED = torch.arange(_IMAGES) % _CLASSES
_NAN_ADVICE = "Look for log(0), sqrt(0), exp of a large value, or a mean over no pairs (see cbirbench.nn.masked_mean)"


def _built(kind: type[Loss], task: Task) -> Loss:
    loss = kind(task)
    if isinstance(loss, SimilarityLoss):
        loss.keep(torch.randn(task.train_size, _FEATURES).numpy())
    return loss


def _batch(loss: Loss, labels: Tensor) -> Batch:
    views = views_of(loss)
    rows = torch.arange(_IMAGES).repeat(views)
    return Batch(labels[rows], rows, torch.tensor(0.5), _CLASSES, views=views)


def _random_outputs(rows: int) -> Outputs:
    z = torch.randn(rows, _BITS)
    return Outputs(torch.randn(rows, _FEATURES), z, z)


def _trains_its_tensors(kind: type[Loss]) -> None:
    def run(loss: Loss) -> Tensor:
        batch = _batch(loss, _MIXED)
        loss.start_epoch(partial(_random_outputs, loss.task.train_size))
        outputs = _random_outputs(len(batch.indices))
        outputs.z.requires_grad_()
        return total_and_terms(loss(outputs, batch), loss)[0]

    untrained.warn_of(untrained.doubts_about(partial(_built, kind, Task(_BITS, _CLASSES, 300, _FEATURES)), run))


def _run_loss(kind: type[Loss], outputs: str, labels: Tensor, half: bool = False) -> tuple[Tensor, list[Tensor]]:
    """Run the loss on "random", "extreme" or "zero" outputs, and require finite results."""
    with own_randomness():
        seed_everything(0)
        task = Task(_BITS, _CLASSES, 300, _FEATURES, multi_label=labels.ndim == 2)
        loss = _built(kind, task)
        batch = _batch(loss, labels)
        rows = len(batch.indices)
        z = torch.randn(rows, _BITS)
        if outputs == "extreme":
            z = z[:1].sign() * torch.tensor([1, 1, -1] * (rows // 3))[:, None]
        elif outputs == "zero":
            z = torch.zeros_like(z)
        z, features = z.requires_grad_(), torch.randn(rows, _FEATURES, requires_grad=True)
        loss.start_epoch(partial(_random_outputs, task.train_size))
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            value, _ = total_and_terms(loss(Outputs(features, z, z), batch), loss)
    require(value.isfinite().all(), f"the loss is {'NaN' if value.isnan().all() else 'infinite'}. {_NAN_ADVICE}")
    require(value.requires_grad, "the loss has no gradient. Avoid .detach(), .item(), NumPy and torch.tensor(...)")
    gradients = [g for g in torch.autograd.grad(value, [z, features], allow_unused=True) if g is not None]
    require(all(g.isfinite().all() for g in gradients), f"the gradient is NaN or infinite. {_NAN_ADVICE}")
    return value, gradients


def _on_a_fake_gpu(kind: type[Loss]) -> None:
    task = Task(_BITS, _CLASSES, 300, _FEATURES)
    with own_randomness():
        loss = _built(kind, task)
    batch = _batch(loss, _MIXED)

    def outputs(count: int) -> Outputs:
        return Outputs(*(fake(torch.empty(count, width)) for width in (_FEATURES, _BITS, _BITS)))

    with fake_gpu.on_fake_gpu(loss):
        fake_gpu.start_fake_epoch(loss, lambda: outputs(task.train_size))
        on_gpu = replace(batch, labels=fake(batch.labels), indices=fake(batch.indices), progress=fake(batch.progress))
        loss(outputs(len(batch.indices)), on_gpu)


def loss_checks(kind: type[Loss]) -> Checks:
    def learns() -> None:
        require(
            any(gradient.any() for gradient in _run_loss(kind, "random", _MIXED)[1]),
            "the loss has no gradient: it is 0 at the outputs. sign() and comparisons pass none; use outputs.h",
        )

    def is_repeatable() -> None:
        require(
            torch.equal(_run_loss(kind, "random", _MIXED)[0], _run_loss(kind, "random", _MIXED)[0]),
            "it gave two values for one batch and one seed. Draw from torch's global generator, which is seeded",
        )

    yield "is finite, and has a gradient", learns
    yield untrained.CHECK, partial(_trains_its_tensors, kind)
    yield "gives the same value from the same seed", is_repeatable
    yield "is finite on equal and opposite 256-bit codes", partial(_run_loss, kind, "extreme", _MIXED)
    yield "is finite on outputs of 0", partial(_run_loss, kind, "zero", _MIXED)
    yield "is finite on a batch of one class", partial(_run_loss, kind, "random", _MIXED * 0)
    yield "is finite in half precision", partial(_run_loss, kind, "extreme", _MIXED, half=True)
    if kind.multi_label:
        several = (_MIXED[:, None] == torch.arange(_CLASSES)) | (torch.arange(_IMAGES) % 3 == 0)[:, None]
        yield "is finite with several labels an image", partial(_run_loss, kind, "random", several)
    yield fake_gpu.CHECK, partial(_on_a_fake_gpu, kind)


def _layer_checks(make: Any, inputs: Tensor, shape: tuple[int, ...], where: str) -> Checks:
    def built() -> nn.Module:
        with own_randomness():
            seed_everything(0)
            return make()

    def passes_gradients() -> None:
        x = inputs.clone().requires_grad_()
        output = built()(x)
        require(output.shape == shape, f"it gave shape {tuple(output.shape)}, not {shape}")
        require(output.requires_grad, "no gradient passes through it")
        (gradient,) = torch.autograd.grad(output.square().sum(), x)
        require(output.isfinite().all() and gradient.isfinite().all(), f"it gives NaN or infinity. {_NAN_ADVICE}")
        require(gradient.any(), "its gradient is 0 everywhere")

    def is_repeatable_and_independent() -> None:
        trained, loaded = built(), built()
        require(torch.equal(trained(inputs), built()(inputs)), "it is not the same from the same seed")
        loaded.load_state_dict(trained.state_dict())
        together = trained.eval()(inputs)
        require(torch.equal(loaded.eval()(inputs), together), "its state_dict lacks something: use register_buffer")
        require(
            torch.allclose(trained(inputs[:1]), together[:1], atol=1e-5), "an output depends on the rest of the batch"
        )

    def trains_its_tensors() -> None:
        untrained.warn_of(untrained.doubts_about_built(built(), lambda layer: layer(inputs).sum()))

    def runs_on_a_fake_gpu() -> None:
        layer = built()
        with fake_gpu.on_fake_gpu(layer):
            layer(fake(inputs))

    yield f"gives the right shape and finite gradients{where}", passes_gradients
    yield f"{untrained.CHECK}{where}", trains_its_tensors
    yield f"is seeded, saves and loads, and treats each image on its own{where}", is_repeatable_and_independent
    yield f"{fake_gpu.CHECK}{where}", runs_on_a_fake_gpu


def attention_checks(kind: Any) -> Checks:
    def make() -> nn.Module:
        return nn.Sequential(TrainableTrunk(nn.Identity(), kind.view), kind(_FEATURES))

    for side in (4, 1):
        maps = torch.rand(_IMAGES, _FEATURES, side, side, generator=torch.Generator().manual_seed(0))
        yield from _layer_checks(make, maps, (_IMAGES, _FEATURES), f" on a {side} x {side} map")


def hash_layer_checks(kind: Any) -> Checks:
    z = torch.linspace(-3, 3, _IMAGES * 8).view(_IMAGES, 8)
    yield from _layer_checks(kind, z, (_IMAGES, 8), "")
    problem = "h and z differ in sign, but the code is the sign of z"
    yield "keeps the sign", lambda: require(torch.equal(kind().eval()(z) > 0, z > 0), problem)
