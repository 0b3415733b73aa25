"""What the table of builtin ops says about a node that is to run in integers."""

from lingvo_lite import ops
from lingvo_lite.ir.graph import Node, Tensor
from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.rules import Builtin, Scaling


def rule_of(node: Node | None) -> Builtin | None:
    """Returns the row of the node's op, or None if it cannot run in integers."""
    return None if not node or node.stays_float else BUILTINS.get(node.op.builtin or "")


def shared_inputs(node: Node) -> list[Tensor]:
    """Returns the inputs that must have the same scale and zero point as the output."""
    rule = rule_of(node)
    if not rule or rule.scaling is not Scaling.SAME or not node.output.is_float:
        return []
    data = node.inputs[:1] if isinstance(node.op, ops.Mask | ops.BatchToFrames) else node.inputs
    return [tensor for tensor in data if tensor.is_float]


def interpolates(node: Node | None) -> bool:
    """Whether it shares its input's scale and yet has to round, as a mean does."""
    return bool((rule := rule_of(node)) and rule.interpolates)


def runs_in_integers(node: Node, target: str) -> bool:
    """Whether `target` has an integer kernel for `node`, and its tensors have the scales for it."""
    inputs, results = ([x for x in side if x.is_float] for side in (node.inputs, node.outputs))
    rule = rule_of(node)
    if not rule or not inputs or (rule.weights and not node.as_a(ops.Linear)):
        return False
    computed = [x for x in inputs if x.value is None]
    needed = results if rule.scaling is Scaling.SAME else results + computed
    params = [tensor.quant for tensor in needed if tensor.quant]
    if not params or len(params) < len(needed) or not rule.runs(params[0].dtype, target):
        return False
    return rule.scaling is not Scaling.BELOW_ONE or all(quant.scale < 1 for quant in params)
