"""Decides where an integer file rounds, and which tensors share one grid."""

import dataclasses

from lingvo_lite import ops
from lingvo_lite.graph.ir import Graph, Node, Tensor
from lingvo_lite.ops.builtins import BUILTINS, Builtin, Scaling


@dataclasses.dataclass(eq=False)
class Group:
    """Tensors that same-scale ops tie to one grid."""

    tensors: list[Tensor]
    sites: list[Tensor]
    """The ones that hold new values, and so are rounded. The rest only pass those on."""
    fixed: Builtin | None
    """The op that prescribes the grid, if one does."""


def rule_of(node: Node | None) -> Builtin | None:
    return BUILTINS.get(node.op.builtin) if node else None


def shared_inputs(node: Node) -> list[Tensor]:
    """Returns the inputs that must be on the grid of the node's output."""
    rule = rule_of(node)
    if not rule or rule.scaling is not Scaling.SAME or not node.output.is_float:
        return []
    return node.inputs[:1] if isinstance(node.op, ops.Mask) else node.inputs


def place(graph: Graph) -> list[Group]:
    """Returns a group for every float tensor, after preparing `graph` for integers."""
    for node in graph.each(ops.ChannelScale):
        node.op = node.op.replace(as_conv=True)
    groups = _groups(graph)
    clashing = [
        site
        for group in groups
        if not group.fixed
        for site in group.sites
        if (rule := rule_of(site.producer)) and rule.fixed
    ]
    for site in clashing:
        # A sigmoid that is joined with other values needs a step onto their grid.
        readers = [reader for reader in site.readers if site in shared_inputs(reader)]
        moved = graph.add(ops.Requantize(), [site], f"{site.producer.name}/requantize")
        for reader in readers:
            graph.update(reader, reader.op, [moved if x is site else x for x in reader.inputs])
    return _groups(graph) if clashing else groups


def _groups(graph: Graph) -> list[Group]:
    nodes = graph.nodes()
    tensors = [*graph.inputs, *(tensor for node in nodes for tensor in node.outputs)]
    members = {tensor: [tensor] for tensor in tensors if tensor.is_float}
    for node in nodes:
        for source in shared_inputs(node):
            small, large = sorted((members[source], members[node.output]), key=len)
            if small is not large:
                large += small
                members.update(dict.fromkeys(small, large))
    groups = []
    for tied in {id(tied): tied for tied in members.values()}.values():
        sites = [tensor for tensor in tied if _is_site(tensor)]
        rules = [rule_of(site.producer) for site in sites if not _is_interpolated(site)]
        agree = len({rule and rule.fixed for rule in rules}) == 1
        groups.append(
            Group(tied, sites, rules[0] if agree and rules[0] and rules[0].fixed else None)
        )
    return groups


def _is_interpolated(tensor: Tensor) -> bool:
    rule = rule_of(tensor.producer)
    return bool(rule and rule.interpolates)


def _is_site(tensor: Tensor) -> bool:
    if not tensor.producer or not shared_inputs(tensor.producer) or _is_interpolated(tensor):
        return True
    if isinstance(tensor.op, ops.Pad):
        return tensor.op.value != 0 and tensor.op.value > ops.LOWEST
    return isinstance(tensor.op, ops.PoolPaddings)  # It appends ones.
