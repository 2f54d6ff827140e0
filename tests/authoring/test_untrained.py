"""`bench check` warns of tensors that look meant to train, and do not."""

import pytest
import torch
from torch import nn

from cbirbench import Loss, Method, check
from cbirbench.authoring import untrained
from cbirbench.authoring.module_checks import loss_checks
from cbirbench.authoring.verdicts import verdicts
from cbirbench.nn import DeepEncoder

SHAPE = 4, 256


def warning_for(make, use=lambda loss: loss.proxies):
    class Proxies(Loss):
        def __init__(self, task):
            super().__init__(task)
            self.proxies = make()

        def forward(self, outputs, batch):
            return (outputs.z - use(self)[batch.labels]).square().mean()

    (verdict,) = verdicts("", [check for check in loss_checks(Proxies) if check[0] == untrained.CHECK])
    assert verdict.problem is None
    return verdict.warning


def parameter():
    return nn.Parameter(torch.randn(SHAPE))


def replaced(loss):
    loss.proxies = parameter()
    return loss.proxies


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        ((lambda: torch.randn(SHAPE),), "`proxies` starts at random"),
        ((lambda: torch.zeros(SHAPE, requires_grad=True),), "`proxies` asks for a gradient"),
        ((lambda: parameter() * 0.1,), "`proxies` asks for a gradient"),
        ((lambda: [nn.Embedding(*SHAPE)], lambda loss: loss.proxies[0].weight), "`proxies[0].weight` asks for"),
        ((parameter, lambda loss: loss.proxies.detach()), "`proxies` is a parameter, but got no gradient"),
        ((parameter, lambda loss: loss.proxies.sign()), "`proxies` is a parameter, but got no gradient"),
        ((parameter, replaced), "`proxies` became a parameter after"),
    ],
)
def test_a_mistake_gets_one_warning(arguments, start):
    (line,) = warning_for(*arguments).splitlines()
    assert line.startswith(start)


@pytest.mark.parametrize(
    "make",
    [
        parameter,
        lambda: torch.eye(*SHAPE),
        lambda: nn.Buffer(torch.randn(SHAPE)),
        lambda: parameter().requires_grad_(False),
    ],
)
def test_what_is_trained_or_fixed_on_purpose_gets_none(make):
    assert warning_for(make) is None


def test_a_layer_of_a_network_that_is_never_called_gets_one():
    class Forgetful(DeepEncoder):
        def build(self, context):
            super().build(context)
            self.network.extra = nn.Linear(2, 2, bias=False)

    found = check(Method("forgetful", Forgetful, settings={"loss": "csq"}))
    assert [verdict.warning.split(",")[0] for verdict in found if verdict.warning] == ["`extra.weight` is a parameter"]


def test_a_warning_is_printed_and_is_no_failure(bench, tmp_path):
    (tmp_path / "p.py").write_text(
        """
import torch
from cbirbench import Loss, hookimpl

class Idle(Loss):
    def __init__(self, task):
        super().__init__(task)
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, outputs, batch):
        return self.scale.detach() * outputs.z.mean()

@hookimpl
def register():
    return [Idle]
"""
    )
    ended = bench("check", "p.py")
    assert ended.status == 0 and f"warning  loss idle {untrained.CHECK}\n        `scale` is a parameter" in ended.out
