"""Building blocks for plugins."""

from cbirbench.api.loss import Scheduled, Trunk
from cbirbench.nn.binary import quantisation, sign
from cbirbench.nn.class_codes import ClassCodeLoss
from cbirbench.nn.deep import DeepEncoder
from cbirbench.nn.embedding import EmbeddingEncoder
from cbirbench.nn.layers import Attention, ChannelConvolution, HashLayer
from cbirbench.nn.pairs import cosines, masked_mean, off_diagonal, pair_likelihood, squared_distances
from cbirbench.nn.portable import average_pool, laid_out
from cbirbench.nn.products import linear
from cbirbench.nn.shallow import ArrayEncoder, ShallowEncoder
from cbirbench.nn.similarity import SimilarityLoss
from cbirbench.nn.state import load_module_state, module_state
from cbirbench.nn.tuples import QuadrupletLoss, TupleLoss, Tuples, between, draw_tuples, from_anchor

__all__ = [
    "ArrayEncoder",
    "Attention",
    "ChannelConvolution",
    "ClassCodeLoss",
    "DeepEncoder",
    "EmbeddingEncoder",
    "HashLayer",
    "QuadrupletLoss",
    "Scheduled",
    "ShallowEncoder",
    "SimilarityLoss",
    "Trunk",
    "TupleLoss",
    "Tuples",
    "average_pool",
    "between",
    "cosines",
    "draw_tuples",
    "from_anchor",
    "laid_out",
    "linear",
    "load_module_state",
    "masked_mean",
    "module_state",
    "off_diagonal",
    "pair_likelihood",
    "quantisation",
    "sign",
    "squared_distances",
]
