"""Each loss against a plain loop written from its equations, in value and in gradient."""

import itertools
import math

import pytest
import torch
from scipy import stats
from torch import tensor

from cbirbench import Batch, Outputs, Task
from cbirbench.nn import SimilarityLoss, draw_tuples
from cbirbench.registry.plugins import Registry

REGISTRY = Registry()
B, K, C, N, DRAWS = 7, 8, 3, 20, 5
LABELS = [0, 1, 0, 2, 1, 0, 2]
SEVERAL = [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 0], [1, 1, 1]]
PAIRS = list(itertools.product(range(B), repeat=2))


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def d(x, y):
    return ((x - y) ** 2).sum()


def cos(x, y):
    return x @ y / x.norm() / y.norm()


def plus(x):
    return x if x > 0 else 0 * x


def sp(x):
    return torch.log(1 + torch.exp(x))


def q(x, power):
    return mean(abs(abs(value) - 1) ** power for value in x.flatten())


def ce(logits, label):
    return -torch.log(logits[label].exp() / logits.exp().sum())


class Case:
    def __init__(self, name, several, **values):
        torch.manual_seed(1)
        self.loss = REGISTRY.get("loss", name).configured(draws=DRAWS, **values)(Task(K, C, N, 6, several)).double()
        self.z = torch.randn(B * self.loss.views, K, dtype=torch.float64, requires_grad=True)
        self.features, self.h = torch.randn(B, 6, dtype=torch.float64), self.z.tanh()
        self.y = tensor(SEVERAL).double() if several else torch.eye(C).double()[LABELS]
        self.batch = Batch(self.y.bool() if several else tensor(LABELS), torch.arange(B) + 3, tensor(0.5), C)
        vars(self.batch)["targets"] = self.y
        if isinstance(self.loss, SimilarityLoss):
            everything = torch.randn(N, 5, dtype=torch.float64)
            self.loss.keep(everything.numpy())
            self.pretrained = everything[self.batch.indices]

    def s(self, i, j):
        return float(self.y[i] @ self.y[j] > 0)

    def tuples(self):
        torch.manual_seed(2)
        t = draw_tuples(tensor(LABELS), DRAWS)
        members = t.anchor, t.positive, t.negative, t.second_negative
        return list(zip(*(member.flatten().tolist() for member in members), strict=True))

    def class_code(self, i):
        total = self.y[i] @ self.loss.class_codes
        return torch.where(total == 0, self.loss.tie_break, total.sign())


def haqdh(c, beta=0.45, gamma=0.1, scale=1 / K):
    h, terms = c.h, []
    for a, p, n1, n2 in c.tuples():
        hinges = sum(
            plus(scale * (d(h[a], h[p]) - d(h[u], h[v])) + beta * (math.e - math.exp(cos(h[u], h[v]).item())))
            for u, v in ((a, n1), (a, n2), (n1, n2))
        )
        terms.append(hinges + gamma * scale * sum(d(h[i], h[i].sign()) for i in (a, p, n1, n2)))
    return mean(terms)


def dsh(c):
    h = c.h
    pairs = (c.s(i, j) * d(h[i], h[j]) + (1 - c.s(i, j)) * plus(2 * K - d(h[i], h[j])) for i, j in PAIRS if i < j)
    return mean(pairs) / 2 + 0.01 * K * q(h, 1)


def dpsh(c):
    terms = []
    for i, j in itertools.product(range(B), range(N)):
        in_batch = 0 <= j - 3 < B
        t = c.h[i] @ c.h[j - 3].detach() / 2 if in_batch else tensor(0.0).double()
        terms.append(sp(t) - (c.s(i, j - 3) if in_batch else 0) * t)
    return mean(terms) + 10 * K / N * q(c.h, 2)


def hashnet(c):
    x = {(i, j): 10 / K * c.h[i] @ c.h[j] for i, j in PAIRS if i != j}
    return sum(mean(sp(v) - s * v for pair, v in x.items() if c.s(*pair) == s) for s in (0, 1))


def idhn(c):
    def pair(i, j):
        g, overlap = c.h[i] @ c.h[j], cos(c.y[i], c.y[j])
        if 0.01 < overlap < 0.99:
            return 0.1 * K * ((g + K) / (2 * K) - overlap) ** 2
        return sp(5 * g / K) - 5 * overlap * g / K

    return mean(pair(i, j) for i, j in PAIRS) + 0.1 * q(c.h, 1)


def ocam(c):
    def f(i, j):
        return (1 - cos(c.z[i], c.z[j])) / 2

    return mean(plus(f(a, p) - (f(a, n) + f(p, n)) / 2 + (1 - f(p, n)) / 2) for a, p, n, _ in c.tuples())


def ath(c):
    z, logits = c.h, c.loss.classifier(c.features)
    return mean(
        plus(K / 2 + (d(z[a], z[p]) - d(z[a], z[n])) / 4) + sum(ce(logits[i], LABELS[i]) for i in (a, p, n))
        for a, p, n, _ in c.tuples()
    )


def qdh(c):
    h = c.h
    hinges = (
        plus((d(h[a], h[p]) - d(h[a], h[n1])) / K + 1) + plus((d(h[a], h[p]) - d(h[n1], h[n2])) / K + 0.5)
        for a, p, n1, n2 in c.tuples()
    )
    return mean(hinges) + 0.1 * q(h, 2)


def dtsh(c):
    h = c.h
    likelihood = mean(sp(-((h[a] @ h[p] - h[a] @ h[n]) / 2 - K / 2)) for a, p, n, _ in c.tuples())
    return likelihood + 100 * K / (2500 * (C - 1)) * q(h, 2)


def dtq(c, margin=1.0):
    h = c.h
    breaches = [margin + d(h[a], h[p]) - d(h[a], h[n]) for a, p, n, _ in c.tuples()]
    assert min(breaches) < 0 < max(breaches)
    return mean(x for x in breaches if x > 0) + 1e-4 * mean(d(h[i], c.loss.quantised[i + 3]) for i in range(B))


def csq(c):
    terms = []
    for i, k in itertools.product(range(B), range(K)):
        p, t = (c.h[i, k] + 1) / 2, (c.class_code(i)[k] + 1) / 2
        terms.append(-t * p.log() - (1 - t) * (1 - p).log())
    return mean(terms) + 0.05 * q(c.h, 2)


def orthohash(c):
    def image(i):
        logits = torch.stack([8 * (cos(c.z[i], c.loss.class_codes[k]) - 0.2 * c.y[i, k]) for k in range(C)])
        return mean(ce(logits, k) for k in range(C) if c.y[i, k])

    return mean(map(image, range(B)))


def dpn(c):
    return mean(sum(plus(1 - c.class_code(i)[k] * c.z[i, k]) for k in range(K)) for i in range(B))


def greedyhash(c):
    bits = c.z.detach().sign().requires_grad_()
    entropy = mean(ce(c.loss.classifier.weight @ bits[i], LABELS[i]) for i in range(B))
    passed = (torch.autograd.grad(entropy, bits)[0] * c.z).sum()  # the gradient at the bits goes to z unchanged
    return entropy.detach() + passed - passed.detach() + 0.1 * q(c.z, 3)


def supcon(c):
    def anchor(i):
        e = {j: torch.exp(cos(c.z[i], c.z[j]) / 0.1) for j in range(B) if j != i}
        return mean(-torch.log(e[p] / sum(e.values())) for p in e if c.s(i, p))

    return mean(map(anchor, range(B)))


def cross_entropy(c):
    return mean(ce(c.z[i], LABELS[i]) for i in range(B))


HALVES = [(i, i + B // 2) for i in range(B // 2)]


def with_gradient(value, at, gradient):
    passed = (gradient.detach() * at).sum()
    return value.detach() + passed - passed.detach()


def bihalf(c):
    def bit(i, k):
        return 1.0 if sum(c.h[j, k] > c.h[i, k] for j in range(B)) < B // 2 else -1.0

    b = tensor([[bit(i, k) for k in range(K)] for i in range(B)], dtype=torch.float64, requires_grad=True)
    error = mean((cos(b[i], b[j]) - cos(c.pretrained[i], c.pretrained[j])) ** 2 for i, j in HALVES)
    gradient = torch.autograd.grad(error, b)[0] + 6 * (c.h - b) / (B * K)  # the authors' backward pass
    return with_gradient(error + 3 * d(c.h, b) / (B * K), c.h, gradient)


def sdc(c):
    pairs = sorted(HALVES, key=lambda pair: cos(*c.pretrained[list(pair)]))
    targets = [2 * stats.beta(5, 5).ppf((2 * rank + 1) / (2 * len(pairs))) - 1 for rank in range(len(pairs))]
    spread = mean(abs(cos(c.h[i], c.h[j]) - target) for (i, j), target in zip(pairs, targets, strict=True))
    return spread + mean(1 - cos(f, f.sign()) for f in c.h)


def mdsh(c, beta=1, earlier=()):
    def entropy(i, label):
        e = [torch.exp(math.sqrt(K) * cos(c.h[i], centre)) for centre in c.loss.class_codes]
        return -torch.log(e[label] / sum(e) if label == LABELS[i] else 1 - e[label] / sum(e))

    bank = [*zip(c.h.detach(), LABELS, strict=True), *earlier]
    pairs = mean(sp((1 - cos(c.h[i], u)) / 2) for i in range(B) for u, label in bank if label == LABELS[i])
    return mean(entropy(i, label) for i in range(B) for label in range(C)) + beta * pairs + 1e-4 * q(c.h, 2)


def hyp2(c, zeta=1 - 2 * 5 / K):  # the best linear code of 8 bits and 4 words has a distance of 5
    to_proxies = [(cos(c.h[i], p), y) for i in range(B) for p, y in zip(c.loss.proxies, c.y[i], strict=True)]
    proxies = mean(1 - x for x, y in to_proxies if y) + mean(plus(x - zeta) for x, y in to_proxies if not y)
    unrelated = [(i, j) for i, j in PAIRS if c.y[i].sum() > 1 and c.y[j].sum() > 1 and not c.s(i, j)]
    return proxies + (0.5 * mean(plus(cos(c.h[i], c.h[j]) - zeta) for i, j in unrelated) if unrelated else 0)


def cibhash(c):
    rows, chances = range(len(c.z)), 1 / (1 + torch.exp(-c.z))
    b = (chances - 0.5).sign().detach().requires_grad_()

    def other(i):
        return (i + len(rows) // 2) % len(rows)

    def contrast(i):
        e = {j: torch.exp(cos(b[i], b[j]) / 0.3) for j in rows if j != i}
        return -torch.log(e[other(i)] / sum(e.values()))

    def kl(i):
        bits = zip(chances[i], chances[other(i)].detach(), strict=True)
        return sum(p * torch.log(p / r) + (1 - p) * torch.log((1 - p) / (1 - r)) for p, r in bits)

    total = mean(map(contrast, rows))
    return with_gradient(total, chances, torch.autograd.grad(total, b)[0]) + 0.001 * mean(map(kl, rows))


LOOPS = {
    loop.__name__.replace("_", "-"): loop
    for loop in (
        *(haqdh, dsh, dpsh, hashnet, idhn, ocam, ath, qdh, dtsh, dtq),
        *(csq, orthohash, dpn, greedyhash, supcon, cross_entropy),
        *(bihalf, sdc, cibhash, mdsh, hyp2),
    )
}


def agrees(case, expected):
    torch.manual_seed(2)
    value = case.loss(Outputs(case.features, case.z, case.h), case.batch)
    value = sum(value.values()) if isinstance(value, dict) else value
    gradients = [torch.autograd.grad(x, case.z, retain_graph=True)[0] for x in (value, expected)]
    assert value.item() == pytest.approx(expected.item(), rel=1e-7)
    assert gradients[0].abs().sum() > 0 and torch.allclose(*gradients, atol=1e-8)


def test_every_built_in_loss_has_a_loop():
    built_in = [entry.value.name for entry in REGISTRY.entries("loss") if entry.origin.startswith("cbirbench ")]
    assert sorted(LOOPS) == built_in


@pytest.mark.parametrize(
    ("name", "several"),
    [(name, several) for name in LOOPS for several in {False, REGISTRY.get("loss", name).multi_label}],
)
def test_a_loss_agrees_with_its_loop(name, several):
    case = Case(name, several, **({"margin": 1.0} if name == "dtq" else {}))
    if name == "dtq":
        case.loss.quantised.normal_()
    agrees(case, LOOPS[name](case))


def test_haqdh_as_printed_agrees_with_its_loop():
    case = Case("haqdh", False, beta=0.6, gamma=0.5, per_bit=False)
    agrees(case, haqdh(case, 0.6, 0.5, 1))


@pytest.mark.parametrize(("progress", "beta"), [(0.29, 0), (0.31, 1)])
def test_mdsh_pairs_with_earlier_batches_once_its_time_has_come(progress, beta):
    case, earlier = Case("mdsh", False), torch.randn(2, K, dtype=torch.float64)
    case.loss(Outputs(earlier, earlier, earlier), Batch(tensor([2, 0]), tensor([0, 19]), tensor(0.0), C))
    vars(case.batch)["progress"] = tensor(progress)
    agrees(case, mdsh(case, beta, zip(earlier, (2, 0), strict=True)))


def test_hyp2_repels_only_unrelated_images_that_both_have_several_labels():
    case = Case("hyp2", True, zeta=-0.4)
    case.loss = type(case.loss)(Task(K, 4, N, 6, True)).double()
    rows = ["1100", "0011", "1000", "0101", "1010", "0001", "1110"]
    case.y = tensor([[float(label) for label in row] for row in rows]).double()
    case.batch = Batch(case.y.bool(), torch.arange(B), tensor(0.5), 4)
    assert cos(case.h[0], case.h[1]) < -0.4 < cos(case.h[3], case.h[4])  # the two pairs that count
    agrees(case, hyp2(case, -0.4))


def test_supcon_agrees_with_pytorch_metric_learning():
    losses = pytest.importorskip("pytorch_metric_learning.losses")
    case = Case("supcon", False)
    agrees(case, losses.SupConLoss(0.1)(case.z, tensor(LABELS)))


def softplus(x):
    return math.log1p(math.exp(x))


WIDEST = math.e - 1 / math.e  # eq. 5 for opposite outputs, over beta
# One-bit outputs of 0.5, -2 and 0.5 with the labels 0, 0 and 1, so d(0, 1) = d(1, 2) = 6.25 and d(0, 2) = 0.
# Their distances from their signs are 0.5, 1 and 0.5. The triplets are (0, 1, 2) and (1, 0, 2).
# Each entry is the main term, then the weight's name and what it multiplies.
BY_HAND = {
    "haqdh": ((6.25 + 0.45 * WIDEST) / 2, "gamma", 1.5),
    "dsh": ((6.25 + 2 + 0) / 6, "alpha", 2 / 3),
    "dpsh": ((4 * softplus(0.125) + 4 * softplus(-0.5) + softplus(2) - (2 * 0.125 - 1 + 2)) / 9, "eta", 0.5 / 3),
    "hashnet": (softplus(-10) + 10 + (softplus(2.5) + softplus(-10)) / 2, None, 0),
    "idhn": ((4 * softplus(1.25) + 4 * softplus(-5) + softplus(20) - (2 * 1.25 - 10 + 20)) / 9, "alpha", 2 / 3),
    "qdh": ((7.25 + 1) / 2, "alpha", 0.5),
    "dtsh": ((softplus(0.625 + 0.5) + softplus(0.5)) / 2, "eta", 0.5 / 2500),
    "csq": ((softplus(-1) + softplus(4) + softplus(1)) / 3, "alpha", 0.5),
    "dpn": ((0.5 + 3 + 1.5) / 3, None, 0),
    "greedyhash": ((softplus(-2) + 2 * softplus(2)) / 3, "alpha", 1.25 / 3),
    "dtq": ((36.25 + 30) / 2, "alpha", 4.5 / 3),
    "ath": ((0.5 + 6.25 / 4 + 0.5) / 2 + 3 * math.log(2), None, 0),
    "ocam": ((0.5 + 1) / 2, None, 0),
    "orthohash": ((softplus(-14.4) + 2 * softplus(17.6)) / 3, None, 0),
    "supcon": ((softplus(20) + math.log(2)) / 2, None, 0),
}


def by_hand(name, **values):
    loss = REGISTRY.get("loss", name).configured(**values)(Task(8 if name == "dtq" else 1, 2, 3, 1, output_size=1))
    if hasattr(loss, "class_codes"):
        loss.class_codes.copy_(tensor([[1.0], [-1.0]]))
    if hasattr(loss, "classifier"):
        loss.classifier.load_state_dict({"weight": tensor([[1.0], [-1.0]]), "bias": torch.zeros(2)}, strict=False)
    z = tensor([[0.5], [-2.0], [0.5]], requires_grad=True)
    value = loss(Outputs(torch.zeros(3, 1), z, z), Batch(tensor([0, 0, 1]), torch.arange(3), tensor(0.0), 2))
    return value.item(), torch.autograd.grad(value, z)[0]


@pytest.mark.parametrize("name", BY_HAND)
def test_each_term_equals_its_value_by_hand_and_has_a_gradient(name):
    main, weight, term = BY_HAND[name]
    value, gradient = by_hand(name, **({weight: 0.0} if weight else {}))
    assert value == pytest.approx(main, rel=1e-5)
    # A cosine in one dimension is flat; the loops above check those gradients.
    assert gradient.abs().sum() > 0 or name in ("ocam", "orthohash", "supcon")
    if weight:
        with_term, gradient_with_term = by_hand(name, **{weight: 1000.0})
        assert (with_term - value) / 1000 == pytest.approx(term, rel=1e-3)
        assert not torch.allclose(gradient, gradient_with_term)


def test_haqdh_as_printed_has_nothing_to_learn_from_one_code_for_all():
    loss = REGISTRY.get("loss", "haqdh").configured(per_bit=False)(Task(4, C, N, 1))
    h = torch.ones(B, 4)
    assert loss(Outputs(h, h, h), Batch(tensor(LABELS), torch.arange(B), tensor(0.0), C)).item() == pytest.approx(
        0, abs=1e-6
    )
