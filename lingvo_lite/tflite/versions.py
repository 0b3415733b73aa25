"""Works out the version of each op in a file, and the oldest runtime that has them all."""

from collections.abc import Iterable
from typing import Any

from lingvo_lite.tflite.builtins import BUILTINS
from lingvo_lite.tflite.flatbuffer import ModelFile
from lingvo_lite.tflite.rules import Builtin, Version


def latest(releases: Iterable[str]) -> str:
    """Returns the newest of `releases`, with three parts, such as "2.3.0"."""
    newest = max((*map(int, release.split(".")), 0)[:3] for release in releases)
    return ".".join(map(str, newest))


def needed_versions(file: ModelFile, name: str, operator: Any) -> list[Version]:
    """Returns the version for each thing that the op is asked to do. It needs the highest."""
    rule = BUILTINS.get(name)
    if rule is None:
        return []
    inputs = [index for index in operator.inputs if index >= 0]
    activations = [file.dtype(index) for index in inputs if file.quant(index)]
    if rule.weights:
        activations = [file.dtype(operator.inputs[rule.weights.data])]
    plain = rule.versions.get(next(iter(activations), "float32"), rule.float32)
    variants = _variants(file, rule, operator)
    return [plain, *(version for key, version in rule.variants.items() if variants[key])]


def _variants(file: ModelFile, rule: Builtin, operator: Any) -> dict[str, object]:
    """Says, for each name in a row's `variants`, whether the op is used in that way."""
    inputs, output, options = operator.inputs, operator.outputs[0], operator.builtinOptions
    dilation = [getattr(options, f"dilation{axis}Factor", 1) for axis in "HW"]
    found = {
        "activation": getattr(options, "fusedActivationFunction", 0),
        "dilated": max(dilation) > 1,
        "enlarges": False,
        "half_pixel": getattr(options, "halfPixelCenters", False),
        "int64": file.dtype(output) == "int64",
        "keeps_rank": getattr(options, "keepNumDims", False),
        "rank_5": len(file.shape(output)) > 4,
        "rank_6": len(file.shape(output)) > 5,
        "to_int16": file.dtype(output) == "int16",
    }
    first, last, result = (file.quant(index) for index in (inputs[0], inputs[-1], output))
    if first and last and result:
        found["enlarges"] = first.scale * last.scale >= result.scale
    if where := rule.weights:
        data, kernel = inputs[where.data], inputs[where.kernel]
        found["bias"] = len(inputs) > where.bias
        found["no_bias"] = not found["bias"]
        found["int4"] = file.dtype(kernel) == "int4"
        found["hybrid"] = (file.dtype(data), file.dtype(kernel)) == ("float32", "int8")
        found["grouped"] = file.shape(data)[-1:] != file.shape(kernel)[-1:]
    return found
