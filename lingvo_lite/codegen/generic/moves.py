"""Writes the ops that move values without changing them."""

import itertools
from typing import Any

from lingvo_lite.codegen.generic.views import blank, view
from lingvo_lite.codegen.lifetimes import VIEWS
from lingvo_lite.codegen.program import Step, emits


def _copy(step: Step, source: int, read: Any, target: int, write: Any = ...) -> None:
    """Copies `source[read]` to `target[write]`. `read` may also be a function that makes a view."""
    if not step.is_float and not step.quant(source).matches(step.quant(target)):
        step.refuse("its input and output differ in scale")
    wholes = blank(step, source), blank(step, target)
    to = wholes[1][write]
    parts = (read(wholes[0]) if callable(read) else wholes[0][read]), to
    pointers = []
    for pointer, whole, part in zip(step.pointers([source, target]), wholes, parts, strict=True):
        offset = (part.ctypes.data - whole.ctypes.data) // whole.itemsize
        pointers.append(f"{pointer} + {offset}" if offset else pointer)
    if to.size:
        walk = view(step, parts[0].reshape(to.shape), to, in_bytes=True)
        step.program.call(step.program.use("copy_view"), walk, *pointers)


def _pieces(step: Step, tensors: list[int], axis: int) -> Any:
    """Returns each tensor with its place along `axis` in their concatenation."""
    axis %= len(step.file.shape(tensors[0]))
    edges = itertools.accumulate((step.file.shape(t)[axis] for t in tensors), initial=0)
    cuts = [(*[slice(None)] * axis, slice(*pair)) for pair in itertools.pairwise(edges)]
    return zip(tensors, cuts, strict=True)


@emits(*VIEWS)
def _reshape(step: Step) -> None:
    if step.input not in step.program.memory.buffers:
        _copy(step, step.input, ..., step.output)


@emits("CONCATENATION")
def _concatenation(step: Step) -> None:
    if step.options.fusedActivationFunction:
        step.refuse("it has a fused activation")
    for tensor, place in _pieces(step, step.inputs, step.options.axis):
        _copy(step, tensor, ..., step.output, place)


@emits("SPLIT", "SPLIT_V")
def _split(step: Step) -> None:
    axis = int(step.constant(0 if step.name == "SPLIT" else 2).item())
    for tensor, place in _pieces(step, step.outputs, axis):
        _copy(step, step.input, place, tensor)


@emits("SLICE")
def _slice(step: Step) -> None:
    pairs = zip(step.constant(1), step.file.shape(step.output), strict=True)
    _copy(step, step.input, tuple(slice(start, start + size) for start, size in pairs), step.output)


@emits("STRIDED_SLICE")
def _strided_slice(step: Step) -> None:
    options = step.options
    cuts: list[Any] = []
    for axis, (start, stop, stride) in enumerate(zip(*map(step.constant, (1, 2, 3)), strict=True)):
        bit, stop = 1 << axis, start + stop if options.offset else stop
        if (options.ellipsisMask | options.newAxisMask) & bit:
            cuts.append(... if options.ellipsisMask & bit else None)
        elif options.shrinkAxisMask & bit:
            cuts.append(slice(start, start + 1 or None))
        else:
            ends = (
                None if options.beginMask & bit else start,
                None if options.endMask & bit else stop,
            )
            cuts.append(slice(*ends, stride))
    _copy(step, step.input, tuple(cuts), step.output)


@emits("TRANSPOSE")
def _transpose(step: Step) -> None:
    _copy(step, step.input, lambda x: x.transpose(step.constant(1)), step.output)


@emits("PAD", "PADV2")
def _pad(step: Step) -> None:
    zero = 0.0 if step.is_float else step.quant(step.output).zero_point
    value = step.constant(2).item() if step.inputs[2:] else zero
    if step.is_float:
        step.run("fill_float", value, step.count(step.output))
    else:
        step.program.call("memset", *step.pointers([step.output]), value, step.count(step.output))
    pairs = zip(step.constant(1), step.file.shape(step.input), strict=True)
    inside = tuple(slice(front, front + size) for (front, _), size in pairs)
    _copy(step, step.input, ..., step.output, inside)
