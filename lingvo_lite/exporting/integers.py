"""Turns a converted float file into an integer one, with exactly the grids that it is given.

The converter's own quantizer would choose ranges and weight scales again, by rules of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingvo_lite import ops
from lingvo_lite.exporting.conversion import Conversion
from lingvo_lite.ops.fake_quant import weight_scales
from lingvo_lite.quant.calibration import Extremes, extremes
from lingvo_lite.tflite.builtins import BUILTINS, Builtin, Scaling, Weights
from lingvo_lite.tflite.quant_params import QuantParams

# The runtimes rescale a result by a factor that must lie between 2**-32 and 256.
_LARGEST_RESCALE = 128.0
_SMALLEST_RESCALE = 2.0**-31
_INT4_VERSIONS = {"CONV_2D": 7, "DEPTHWISE_CONV_2D": 7}

Measure = Callable[[Sequence[int]], dict[int, Extremes]]


class Settings(NamedTuple):
    bits: int
    """Of the activations, 8 or 16."""
    is_trained: bool
    """Whether the model rounds to the grids, so that float ops must too."""
    for_micro: bool
    float_io: bool
    states: int
    """How many of the last inputs and outputs are states, which never become float."""


def quantize_file(conversion: Conversion, settings: Settings, measure: Measure | None) -> None:
    """Rewrites every op that has an integer kernel and grids for its tensors.

    `measure` finds the ranges of tensors inside a node. Without it, those stay float.
    """
    plan = _Plan(conversion, settings)
    plan.fill_in(measure)
    plan.widen_vanishing_grids()
    _Rewriter(plan).run()


class _Plan:
    """The grid of each float tensor, and the ops that will run on integers."""

    def __init__(self, conversion: Conversion, settings: Settings) -> None:
        self.file, self.owners = conversion.file, conversion.owners
        self.settings, self.bits = settings, settings.bits
        self.grids: dict[int, QuantParams] = {}
        for tensor, index in conversion.tensors.items():
            if tensor.quant:
                self.grids.setdefault(index, tensor.quant)
        self.trained = dict(self.grids) if settings.is_trained else {}

    def floats(self, tensors: Sequence[int]) -> list[int]:
        return [index for index in tensors if index >= 0 and self.file.dtype(index) == "float32"]

    def computed(self, tensors: Sequence[int]) -> list[int]:
        return [index for index in self.floats(tensors) if self.file.raw(index) is None]

    def owner(self, operator: Any) -> Any:
        return self.owners.get(operator.outputs[0]) if operator.outputs else None

    def rule(self, operator: Any) -> Builtin | None:
        rule, owner = BUILTINS.get(self.file.op_name(operator)), self.owner(operator)
        if owner and owner.exemption == "float":
            return None
        if not rule or (self.bits == 16 and rule.int16_version is None):
            return None
        if self.settings.for_micro and self.bits not in rule.micro_bits:
            return None
        if rule.weights and self.computed(operator.inputs) != [operator.inputs[rule.weights.data]]:
            return None
        return rule

    def fill_in(self, measure: Measure | None) -> None:
        """Gives grids to the tensors that exist only in the file."""
        results = [index for op in self.file.operators for index in self.floats(op.outputs)]
        missing = [index for index in results if index not in self.grids]
        measured = measure(missing) if measure and missing else {}
        for operator in self.file.operators:
            rule, sources = self.rule(operator), self.computed(operator.inputs)
            inherited = self._inherited(operator, sources) if rule else None
            for index in self.floats(operator.outputs):
                if index in self.grids:
                    continue
                if rule and (fixed := rule.fixed_quant(self.bits)) and sources[0] in self.grids:
                    self.grids[index] = fixed
                elif rule and rule.scaling is Scaling.SAME and inherited:
                    self.grids[index] = inherited
                elif index in measured:
                    self.grids[index] = QuantParams.covering(*measured[index], self.bits)
        for operator in reversed(self.file.operators):
            rule, results = self.rule(operator), self.floats(operator.outputs)
            moves_only = rule and rule.scaling is Scaling.SAME and results
            if moves_only and results[0] in self.grids and self.file.op_name(operator) == "RESHAPE":
                source = operator.inputs[0]
                if source in missing:  # A node that ends in a reshape rounds before it.
                    self.grids[source] = self.grids[results[0]]

    def _inherited(self, operator: Any, sources: list[int]) -> QuantParams | None:
        """Returns the inputs' one grid, if it also holds the op's constants."""
        grids = {self.grids.get(index) for index in sources}
        grid = grids.pop() if len(grids) == 1 else None
        for index in set(self.floats(operator.inputs)) - set(sources):
            limits = np.array(extremes(self.file.constant(index), "constant"), np.float32)
            if grid and np.abs(grid.dequantize(grid.quantize(limits)) - limits).max() > grid.scale:
                return None
        return grid

    def is_integer(self, operator: Any) -> bool:
        rule, sources = self.rule(operator), self.computed(operator.inputs)
        results = self.floats(operator.outputs)
        if not rule or not self.floats(operator.inputs):
            return False
        if any(index not in self.grids for index in results):
            return False
        if rule.scaling is Scaling.SAME:
            return True
        if any(index not in self.grids for index in sources):
            return False
        scales = (self.own_grid(index).scale for index in self.floats(operator.inputs))
        return rule.scaling is not Scaling.BELOW_ONE or max(scales) < 1

    def own_grid(self, index: int) -> QuantParams:
        if index not in self.grids:
            low, high = extremes(self.file.constant(index), "constant")
            self.grids[index] = QuantParams.covering(low, high, self.bits)
        return self.grids[index]

    def kernel_and_bias(self, operator: Any, where: Weights) -> tuple[np.ndarray, Any]:
        """Returns an op's float kernel with the output channels last, and its bias or None."""
        has_bias = where.bias < len(operator.inputs) and operator.inputs[where.bias] >= 0
        kernel = np.moveaxis(self.file.constant(operator.inputs[where.kernel]), where.axis, -1)
        return kernel, self.file.constant(operator.inputs[where.bias]) if has_bias else None

    def weight_scales(self, operator: Any, where: Weights) -> np.ndarray:
        input_scale = self.grids[operator.inputs[where.data]].scale
        scales = weight_scales(
            *self.kernel_and_bias(operator, where), input_scale, self.weight_bits(operator)
        )
        return _shared_if_exact(self.kernel_and_bias(operator, where)[0], np.asarray(scales))

    def weight_bits(self, operator: Any) -> int:
        op = getattr(self.owner(operator), "op", None)
        bits: int = getattr(getattr(op, "operation", op), "weight_bits", 8)
        return bits if self.bits == 8 and self.file.op_name(operator) in _INT4_VERSIONS else 8

    def widen_vanishing_grids(self) -> None:
        """Widens a grid that is far finer than its op's inputs, as after a nearly dead ReLU."""
        for operator in filter(self.is_integer, self.file.operators):
            rule, results = BUILTINS[self.file.op_name(operator)], self.floats(operator.outputs)
            if rule.scaling is not Scaling.FREE or not results:
                continue
            if rule.weights:
                step = self.weight_scales(operator, rule.weights).max()
                step *= self.grids[operator.inputs[rule.weights.data]].scale
            else:
                scales = [self.own_grid(index).scale for index in self.floats(operator.inputs)]
                multiplies = self.file.op_name(operator) in ("MUL", "BATCH_MATMUL")
                step = np.prod(scales) if multiplies else max(scales)
            if getattr(operator.builtinOptions, "fusedActivationFunction", 0) > 1:
                step = max(step, _LARGEST_RESCALE * 6 / 2**30)  # ReLU6's limit must fit int32.
            grid = self.grids[results[0]]
            grid.scale = max(grid.scale, float(np.float32(step / _LARGEST_RESCALE)))


def _shared_if_exact(kernel: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Gives a scale for each channel one grid, if it lies on that. Its records would dwarf it."""
    steps = kernel / scales.max()
    is_exact = kernel.size == len(scales) and np.allclose(steps, np.round(steps), 1e-5, 0)
    is_own = np.allclose(np.abs(steps).max(), 127)
    return np.full_like(scales, scales.max()) if is_exact and is_own else scales


class _Rewriter:
    """Walks the ops, giving each its inputs in the form that it needs."""

    def __init__(self, plan: _Plan) -> None:
        self._plan, self._file = plan, plan.file
        self._operators: list[Any] = []
        self._forms: dict[int, list[tuple[QuantParams | None, int]]] = {}
        """For each float tensor, the tensors that hold it; the first is the one computed."""

    def run(self) -> None:
        plan, main = self._plan, self._file.main
        is_integer = [plan.is_integer(operator) for operator in main.operators]

        def outer_grids(ports: list[int]) -> list[tuple[int, QuantParams | None]]:
            floats = len(ports) - plan.settings.states if plan.settings.float_io else 0
            return [(i, None if n < floats else plan.grids.get(i)) for n, i in enumerate(ports)]

        inputs = [self._define(index, grid) for index, grid in outer_grids(main.inputs)]
        for operator, integer in zip(main.operators, is_integer, strict=True):
            if isinstance(getattr(plan.owner(operator), "op", None), ops.Requantize):
                grid = plan.grids.get(operator.outputs[0])
                self._forms[operator.outputs[0]] = [(grid, self._read(operator.inputs[0], grid))]
                continue
            if integer:
                self._make_integer(operator)
            else:
                operator.inputs = [self._read_float(index) for index in operator.inputs]
            self._operators.append(operator)
        main.outputs = [
            self._read(index, grid) if grid else self._read_float(index)
            for index, grid in outer_grids(main.outputs)
        ]
        main.inputs, main.operators = inputs, self._operators

    def _make_integer(self, operator: Any) -> None:
        plan, file, name = self._plan, self._file, self._file.op_name(operator)
        rule, results = BUILTINS[name], plan.floats(operator.outputs)
        grid = rule.fixed_quant(plan.bits) or (plan.grids[results[0]] if results else None)
        version = rule.int8_version if plan.bits == 8 else rule.int16_version
        file.set_op(operator, name, max(version or 1, file.version(operator)))
        if rule.weights and grid:
            self._quantize_weights(operator, rule.weights, grid)
        is_same, floats = rule.scaling is Scaling.SAME, plan.floats(operator.inputs)
        operator.inputs = [
            self._read(index, grid if is_same else plan.own_grid(index))
            if index in floats
            else index
            for index in operator.inputs
        ]
        operator.outputs = [self._define(index, grid) for index in operator.outputs]

    def _quantize_weights(self, operator: Any, where: Weights, output: QuantParams) -> None:
        plan, file = self._plan, self._file
        kernel, bias = plan.kernel_and_bias(operator, where)
        input_scale = np.float32(plan.grids[operator.inputs[where.data]].scale)
        least = np.float32(_SMALLEST_RESCALE * output.scale / input_scale)
        scales = np.maximum(plan.weight_scales(operator, where), least)
        steps = np.moveaxis(np.round(kernel / scales), -1, where.axis).astype(np.int8)
        bits, name = plan.weight_bits(operator), file.op_name(operator)
        if bits == 4:
            file.set_op(operator, name, _INT4_VERSIONS[name])
        index = operator.inputs[where.kernel] = file.add_tensor(0, f"int{bits}", steps)
        scales = (
            scales[:1] if (scales == scales[0]).all() and kernel.size == len(scales) else scales
        )
        file.set_scales(index, scales, axis=where.axis)
        if bias is not None:
            dtype = "int32" if plan.bits == 8 else "int64"
            steps = np.round(bias / (scales * input_scale)).astype(dtype)
            index = operator.inputs[where.bias] = file.add_tensor(0, dtype, steps)
            file.set_scales(index, scales * input_scale)

    def _tensor(self, index: int, grid: QuantParams | None, value: np.ndarray | None = None) -> int:
        tensor = self._file.add_tensor(index, grid.dtype.name if grid else "float32", value)
        if grid:
            self._file.set_scales(tensor, grid.scale, grid.zero_point)
        self._forms.setdefault(index, []).append((grid, tensor))
        return tensor

    def _define(self, index: int, grid: QuantParams | None) -> int:
        return self._tensor(index, grid) if grid and self._plan.floats([index]) else index

    def _read_float(self, index: int) -> int:
        """Returns `index` in float, after the rounding that the model was trained with."""
        grid = self._plan.trained.get(index)
        if grid and (index not in self._forms or self._forms[index][0][0] is None):
            self._forms[index] = [(grid, self._read(index, grid))]
        return self._read(index, None)

    def _read(self, index: int, grid: QuantParams | None) -> int:
        """Returns a tensor that holds `index` on `grid` or in float, converting it if need be."""
        if not self._plan.floats([index]):
            return index
        forms = self._forms.setdefault(index, [(None, index)])
        for known, tensor in forms:
            if known is grid or (known and grid and known.matches(grid)):
                return tensor
        constant = self._file.constant(index)
        if constant is not None and grid:
            return self._tensor(index, grid, grid.quantize(constant))
        source, tensor = forms[0][1], self._tensor(index, grid)
        name = "QUANTIZE" if grid else "DEQUANTIZE"
        version = 1 if grid else {8: 2, 16: 3}[self._plan.bits]
        self._operators.append(self._file.make_operator(name, [source], [tensor], version))
        return tensor
