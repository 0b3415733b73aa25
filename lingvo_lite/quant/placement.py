"""Decides where an integer file rounds, and which tensors share one grid."""

import dataclasses

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Tensor
from lingvo_lite.graph.rewrites.settle_quantization import common_quant
from lingvo_lite.tflite.builtins import Builtin


@dataclasses.dataclass(eq=False)
class Group:
    """Tensors that same-scale ops tie to one grid."""

    tensors: list[Tensor]
    sites: list[Tensor]
    """The ones that hold new values, and so are rounded. The rest only pass those on."""
    fixed: Builtin | None
    """The op that prescribes the grid, if one does."""


def place(graph: Graph) -> list[Group]:
    """Prepares `graph` for integers, and returns the groups that need a grid and have none."""
    for node in graph.each(ops.ChannelScale):
        node.op = node.op.replace(as_conv=node.exemption != "float")
    propagate(graph)
    groups = _groups(graph)
    clashing = [
        site
        for group in groups
        if not group.fixed
        for site in group.sites
        if (rule := _rule_of(site)) and rule.fixed
    ]
    for site in clashing:
        # A sigmoid that is joined with other values needs a step onto their grid.
        readers = [reader for reader in site.readers if site in reader.shared_inputs]
        moved = graph.add(ops.Requantize(), [site], f"{site.producer.name}/requantize")
        for reader in readers:
            graph.update(reader, reader.op, [moved if x is site else x for x in reader.inputs])
    return _groups(graph) if clashing else groups


def _rule_of(tensor: Tensor) -> Builtin | None:
    return tensor.producer.rule if tensor.producer else None


def propagate(graph: Graph) -> None:
    """Gives a grid to the tensors that only pass its values on, or lead up to it."""
    nodes = graph.nodes()
    for node in nodes:
        if not node.output.quant and node.rule and node.inputs:
            sources = node.inputs if node.op.builtin == "RELU" else node.shared_inputs
            fixed = node.input.quant and node.rule.fixed_quant(8)
            node.output.quant = fixed or common_quant([tensor.quant for tensor in sources])
    for node in reversed(nodes):
        for tensor in [] if node.interpolates else node.shared_inputs:
            if len(tensor.readers) == 1 and tensor not in graph.outputs:
                tensor.quant = tensor.quant or node.output.quant


def _groups(graph: Graph) -> list[Group]:
    members = {tensor: [tensor] for tensor in graph.tensors() if tensor.is_float}
    for node in graph.nodes():
        for source in node.shared_inputs:
            small, large = sorted((members[source], members[node.output]), key=len)
            if small is not large:
                large += small
                members.update(dict.fromkeys(small, large))
    groups = []
    for tied in {id(tied): tied for tied in members.values()}.values():
        if all(tensor.quant for tensor in tied) or _stays_float(tied):
            continue
        sites = [tensor for tensor in tied if _is_site(tensor)]
        rules = [_rule_of(site) for site in sites if not _is_interpolated(site)]
        agree = len({rule and rule.fixed for rule in rules}) == 1
        groups.append(
            Group(tied, sites, rules[0] if agree and rules[0] and rules[0].fixed else None)
        )
    return groups


def _stays_float(tied: list[Tensor]) -> bool:
    """Whether the tensors meet exempt nodes, and no other that computes."""
    makers = [t.producer for t in tied if t.producer and not t.producer.shared_inputs]
    readers = [node for t in tied for node in t.readers if t not in node.shared_inputs]
    are_exempt = [node.exemption is not None for node in makers]
    are_exempt += [node.exemption == "float" for node in readers]
    return bool(are_exempt) and all(are_exempt)


def _is_interpolated(tensor: Tensor) -> bool:
    return bool(tensor.producer and tensor.producer.interpolates)


def _is_site(tensor: Tensor) -> bool:
    if not tensor.producer or not tensor.producer.shared_inputs or _is_interpolated(tensor):
        return True
    if isinstance(tensor.op, ops.Pad):
        return tensor.op.value != 0 and tensor.op.value > ops.LOWEST
    return isinstance(tensor.op, ops.PoolPaddings)  # It appends ones.
