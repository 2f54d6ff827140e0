"""SDH: Shen, Shen, Liu and Shen, "Supervised Discrete Hashing", CVPR 2015."""

import numpy as np

from cbirbench import Context, Method, hookimpl, param
from cbirbench.nn import ShallowEncoder


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True), 1e-8)


def _classifier(codes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(codes.T @ codes + np.eye(codes.shape[1]), codes.T @ targets)  # W: (K, C)


def improve_codes(codes: np.ndarray, classifier: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """Discrete cyclic coordinate descent: the best value of each bit in turn, for up to 10 sweeps."""
    bits, coupling = codes.T.copy(), classifier @ classifier.T  # (K, N), (K, K)
    np.fill_diagonal(coupling, 0)
    for _ in range(10):
        before = bits.copy()
        for bit in range(len(bits)):
            bits[bit] = np.where(pull[:, bit] >= coupling[bit] @ bits, 1, -1)
        if np.array_equal(bits, before):
            break
    return bits.T


class SDH(ShallowEncoder):
    """Codes that a linear classifier can read, predicted by kernel regression on the pretrained features."""

    anchors = param(3000, "training images that the kernel is taken against", low=1)
    sigma = param(0.55, "the kernel's width, on features of unit length", low=1e-3, tune=(0.2, 2.0))
    nu = param(1e-5, "how much the codes follow the regression", low=0)
    rounds = param(5, "rounds of updating the codes", low=0)

    def kernel(self, features: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        distances = 2 - 2 * _unit(features) @ anchors.T
        return np.hstack([np.exp(-distances / (2 * self.sigma**2)), np.ones((len(features), 1))])

    def learn(self, features: np.ndarray, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(context.seed)
        anchors = _unit(features[rng.permutation(len(features))[: self.anchors]])
        kernel = self.kernel(features, anchors)  # F: (N, anchors + 1)
        targets = (labels if labels.ndim == 2 else labels[:, None] == np.arange(context.task.classes)).astype(float)
        inverse = np.linalg.inv(kernel.T @ kernel + 0.01 * np.eye(kernel.shape[1]))
        codes = rng.choice([-1.0, 1.0], (len(features), context.task.bits))  # Z: (N, K)
        for _ in range(self.rounds):
            classifier, regression = _classifier(codes, targets), inverse @ (kernel.T @ codes)
            codes = improve_codes(codes, classifier, targets @ classifier.T + self.nu * (kernel @ regression))
        return {"anchors": anchors, "regression": inverse @ (kernel.T @ codes)}

    def project(self, features: np.ndarray) -> np.ndarray:
        return self.kernel(features, self.arrays["anchors"]) @ self.arrays["regression"]


@hookimpl
def register() -> list[Method]:
    return [
        Method(
            "sdh",
            SDH,
            summary="Discrete optimisation and kernel regression",
            citation="Shen et al., Supervised Discrete Hashing, CVPR 2015",
            checked="the authors' code",
            departures=("3,000 anchors and sigma 0.55, for 1,000 and 0.4",),
            remark="it is not a deep method, and uses the pretrained features under either protocol",
        )
    ]
