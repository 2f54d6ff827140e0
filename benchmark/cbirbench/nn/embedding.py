"""The encoder for metric learning with real vectors."""

from cbirbench.api.codes import RealCodes
from cbirbench.api.component import param
from cbirbench.api.encoder import Role
from cbirbench.api.images import Images
from cbirbench.api.task import Task
from cbirbench.nn.deep import DeepEncoder


class EmbeddingEncoder(DeepEncoder):
    """A deep encoder whose code is its real output."""

    name = "embedding"
    uses_bits = False
    dimensions = param(128, "the length of a vector", low=1, high=65536)
    batch_norm = param(False, "batch norm on z")

    def output_size(self, task: Task) -> int:
        return self.dimensions

    def encode(self, images: Images, role: Role) -> RealCodes:
        return RealCodes(self.outputs(images))
