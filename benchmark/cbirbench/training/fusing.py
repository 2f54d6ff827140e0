"""Rewriting a recorded network for oneDNN's kernels.

Each convolution and linear layer absorbs the batch norm, scale, shortcut and activation that follow it. In bf16, they
take bf16 and sum in float32. All that is not listed here runs in float32, such as normalisation, pooling and a
transformer's shortcuts.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx

from cbirbench.training.recording import arguments, constant

aten, onednn = torch.ops.aten, torch.ops.mkldnn

_LAYERS = (aten.conv2d.default, aten.linear.default)
# Rounding in the first layers swamps the faint detail of a nearly blank image.
_FLOAT32_CONVOLUTIONS = 2
_NO_ACTIVATION: tuple[str, list[float], str] = ("none", [], "")
# These give the same values in any precision, so they take their input as it comes.
_EXACT = {
    operator.getitem,
    *(aten.reshape.default, aten.flatten.using_ints, aten.unflatten.int, aten.permute.default, aten.transpose.int),
    *(aten.unbind.int, aten.chunk.default, aten.select.int, aten.slice.Tensor, aten.contiguous.default),
    *(aten.relu.default, aten.max_pool2d.default),
}


def fold_scales(graph: fx.Graph) -> None:
    """Move each batch norm, and each scale by channel, into the weights of the layer before it."""
    for node in list(graph.nodes):
        while _is_layer(node) and (after := _only_user(node)) and (affine := _affine(node, after)):
            (scale, shift), (weight, bias) = affine, _weights(node)
            weight = weight * scale.view(-1, *[1] * (weight.ndim - 1))
            folded = constant(graph, weight), constant(graph, bias * scale + shift)
            node.args, node.kwargs = (node.args[0], *folded, *list(arguments(node).values())[3:]), {}
            _absorb(node, after)


def fuse_in_float32(graph: fx.Graph) -> None:
    maps: set[fx.Node] = set()  # the outputs of fused convolutions
    for node in _prepared_nodes(graph):
        if _is_layer(node) and node.target is aten.conv2d.default:
            _fuse_convolution(node, torch.float32, _shortcut(node, maps))
            maps.add(node)
        elif _is_layer(node):
            _fuse_linear(node, torch.float32)


def fuse_in_bf16(graph: fx.Graph) -> None:
    half: set[fx.Node] = set()  # the nodes whose values are now in bf16
    exact = _first_convolutions(graph)
    for node in _prepared_nodes(graph):
        if node in exact and _is_layer(node) and node.args[0] not in half:
            _fuse_convolution(node, torch.float32, shortcut=None)
        elif _is_layer(node):
            if node.args[0] not in half:
                _cast(node, [node.args[0]], torch.bfloat16)
            if node.target is aten.conv2d.default:
                _fuse_convolution(node, torch.bfloat16, _shortcut(node, half))
            else:
                _fuse_linear(node, torch.bfloat16)
            half.add(node)
        elif node.target in _EXACT and node.args[0] in half:
            half.add(node)
        elif _is_plain_attention(node):
            given = arguments(node)
            node.target, node.kwargs = _attention, {}
            node.args = given["query"], given["key"], given["value"], given["scale"]
            half.add(node)
        else:
            _cast(node, [source for source in node.all_input_nodes if source in half], torch.float32)


def _prepared_nodes(graph: fx.Graph) -> Iterator[fx.Node]:
    """Each in turn, unless an earlier one has absorbed it."""
    for node in list(graph.nodes):
        if node._erased:
            continue
        if node.target is aten.view.default:  # a kernel may lay out its output in another way
            node.target = aten.reshape.default
        if node.target in (aten.sub.Tensor, aten.div.Tensor):
            _spread_colour_constant(node)
        yield node


def _first_convolutions(graph: fx.Graph) -> set[fx.Node]:
    """Counted along each path from the input, since flipped copies of an image each take their own."""
    depth: dict[fx.Node, int] = {}
    for node in graph.nodes:
        depth[node] = max((depth[source] for source in node.all_input_nodes), default=0) + (node.target in _LAYERS)
    first = [node for node in depth if node.target is aten.conv2d.default and depth[node] <= _FLOAT32_CONVOLUTIONS]
    # One on a shortcut would put every later shortcut of its stage in float32.
    return {n for n in first if depth[n] == 1 or all(user.target is not aten.add.Tensor for user in n.users)}


def _spread_colour_constant(node: fx.Node) -> None:
    """Give a mean or deviation of each colour the image's shape, since a loop over three values is not vectorised."""
    shape, by_colour = node.meta["shape"], node.args[1]
    if isinstance(by_colour, fx.Node) and _is_constant(by_colour) and by_colour.meta["shape"] == (1, 3, 1, 1):
        spread = _value(by_colour).expand(1, *shape[-3:]).contiguous(memory_format=torch.channels_last)
        node.update_arg(1, constant(node.graph, spread))


def _cast(node: fx.Node, sources: list[Any], dtype: torch.dtype) -> None:
    for source in sources:
        with node.graph.inserting_before(node):
            cast = node.graph.call_method("to", (source, dtype))
        cast.meta = {"shape": source.meta["shape"]}
        node.replace_input_with(source, cast)


def _fuse_convolution(node: fx.Node, dtype: torch.dtype, shortcut: fx.Node | None) -> None:
    given, (weight, bias) = arguments(node), _weights(node)
    source = given["input"]
    geometry = [*((list(given[name]) * 2)[:2] for name in ("padding", "stride", "dilation")), given["groups"]]
    packed = onednn._reorder_convolution_weight(weight.to(dtype), *geometry, list(source.meta["shape"]))
    layer = constant(node.graph, packed), constant(node.graph, bias.to(dtype)), *geometry
    node.kwargs = {}
    if shortcut is None:
        node.target, node.args = onednn._convolution_pointwise.default, (source, *layer, *_activation(node))
        return
    _absorb(node, next(iter(node.users)))
    relu = None
    if (after := _only_user(node)) and after.target is aten.relu.default:  # the only one that may follow a sum
        relu = "relu"
        _absorb(node, after)
    node.target, node.args = (
        onednn._convolution_pointwise.binary,
        (source, shortcut, *layer, "add", None, relu, [], None),
    )


def _fuse_linear(node: fx.Node, dtype: torch.dtype) -> None:
    source, (weight, bias) = node.args[0], _weights(node)
    packed = onednn._reorder_linear_weight(weight.to(dtype), node.meta["shape"][:-1].numel())
    layer = constant(node.graph, packed), constant(node.graph, bias.to(dtype))
    node.target, node.args, node.kwargs = onednn._linear_pointwise.default, (source, *layer, *_activation(node)), {}


def _is_plain_attention(node: fx.Node) -> bool:
    if node.target is not aten.scaled_dot_product_attention.default:
        return False
    given = arguments(node)
    return given["attn_mask"] is None and not given["is_causal"] and not given["enable_gqa"]


def _attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """oneDNN's products are twice as fast as torch's own attention, which uses MKL's."""
    query = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    return (query.bfloat16() @ key.bfloat16().mT).softmax(dim=-1) @ value.bfloat16()


def _shortcut(node: fx.Node, earlier: set[fx.Node]) -> fx.Node | None:
    """The one of the earlier maps that is added to this one, if nothing else uses this one."""
    after = _only_user(node)
    if after is None or after.target is not aten.add.Tensor or arguments(after)["alpha"] != 1:
        return None
    others = [source for source in after.all_input_nodes if source in earlier]
    return others[0] if others and others[0].meta["shape"] == node.meta["shape"] else None


def _activation(node: fx.Node) -> tuple[str, list[float], str]:
    """Absorb the activation that follows, if oneDNN has it. Returns its name, parameters and algorithm."""
    if (after := _only_user(node)) is None:
        return _NO_ACTIVATION
    known: dict[Any, tuple[str, list[float], str]] = {
        aten.relu.default: ("relu", [], ""),
        aten.relu6.default: ("hardtanh", [0.0, 6.0], ""),
        aten.silu.default: ("swish", [], ""),
        aten.hardswish.default: ("hardswish", [], ""),
    }
    if after.target is aten.hardtanh.default:
        found = "hardtanh", [arguments(after)["min_val"], arguments(after)["max_val"]], ""
    elif after.target is aten.gelu.default:
        found = "gelu", [], arguments(after)["approximate"]
    elif after.target in known:
        found = known[after.target]
    else:
        return _NO_ACTIVATION
    _absorb(node, after)
    return found


def _affine(layer: fx.Node, after: fx.Node) -> tuple[Tensor, Tensor] | None:
    """The scale and shift of each of the layer's channels, if that is all that `after` does."""
    channels = _weights(layer)[1].shape
    if len(after.all_input_nodes) < 2 or not all(_is_constant(n) for n in after.all_input_nodes if n is not layer):
        return None
    if after.target is aten.batch_norm.default and layer.target is aten.conv2d.default:
        given = arguments(after)
        scale = _value(given["weight"], 1.0) * (_value(given["running_var"]) + given["eps"]).rsqrt()
        return scale, _value(given["bias"]) - _value(given["running_mean"]) * scale
    if after.target is aten.mul.Tensor and layer.target is aten.linear.default:
        (scale,) = (_value(source) for source in after.all_input_nodes if source is not layer)
        return (scale, torch.zeros(channels)) if scale.shape == channels else None
    return None


def _is_layer(node: fx.Node) -> bool:
    """Whether it is a convolution of a batch of maps, or a linear layer, with fixed float32 weights."""
    if node.target not in _LAYERS or node.meta["dtype"] != torch.float32:
        return False
    source, weight, bias = list(arguments(node).values())[:3]
    if _is_constant(source) or not _is_constant(weight) or not (bias is None or _is_constant(bias)):
        return False
    dimensions = len(weight.meta["shape"]), len(node.meta["shape"])
    return dimensions == (4, 4) if node.target is aten.conv2d.default else dimensions[0] == 2 <= dimensions[1]


def _weights(layer: fx.Node) -> tuple[Tensor, Tensor]:
    given = arguments(layer)
    weight = _value(given["weight"])
    return weight, _value(given["bias"]).expand(len(weight)).contiguous()


def _is_constant(node: fx.Node) -> bool:
    return node.op == "get_attr" and node.meta["dtype"] == torch.float32


def _value(node: fx.Node | None, default: float = 0.0) -> Tensor:
    return torch.tensor(default) if node is None else node.meta["value"]


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _absorb(node: fx.Node, after: fx.Node) -> None:
    after.replace_all_uses_with(node)
    node.graph.erase_node(after)
