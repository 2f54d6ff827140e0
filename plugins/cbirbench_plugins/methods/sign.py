"""Binary quantisation: one bit for each of the pretrained features."""

import numpy as np

from cbirbench import MAX_BITS, Context, Method, Rows, Task, hookimpl
from cbirbench.nn import ShallowEncoder


class Sign(ShallowEncoder):
    """Whether each feature reaches its mean on the training images."""

    reads_blocks = True
    uses_bits = False
    needs_labels = False

    @classmethod
    def declines(cls, task: Task) -> str | None:
        if task.feature_dim > MAX_BITS:
            return f"one bit for each of {task.feature_dim} features is past the limit of {MAX_BITS}"
        return None

    def learn(self, features: Rows, labels: np.ndarray, context: Context) -> dict[str, np.ndarray]:
        return {"mean": features.mean_row()}

    def project(self, features: np.ndarray) -> np.ndarray:
        return features - self.arrays["mean"]


@hookimpl
def register() -> list[Method]:
    summary = "The signs of the centred features"
    return [Method("sign", Sign, summary=summary, checked="scikit-learn's StandardScaler and Hamming distance")]
