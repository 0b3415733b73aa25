"""Writes a program that holds the generated C to one run of the file on a real runtime."""

import math

import numpy as np

from lingvo_lite import c_text, mistakes
from lingvo_lite.runtime.runner import LoadedFile
from lingvo_lite.tflite.flatbuffer import ModelFile, items

_INEXACT = {"LOG_SOFTMAX"}
# Micro ignores the output's scale in the first and pads without the zero point in the second.
_WRONG_ON_MICRO = {"RELU6", "SPACE_TO_BATCH_ND"}
_STREAMING_STEPS = 3


def stored_noise(file: ModelFile, tensor: int, rng: np.random.Generator) -> np.ndarray:
    """Quantized values fill their type. Others lie from 0 to 1, which suits masks and ids too."""
    shape, dtype = file.shape(tensor), file.dtype(tensor)
    if dtype == "float32":
        return np.asarray(rng.random(shape), dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if file.quant(tensor) else (0, 1)
    return np.asarray(rng.integers(low, high + 1, shape), dtype)


def _mended(content: bytes, source: str) -> bytes:
    """Old converters gave a depthwise bias the axis of its kernel, and LiteRT now refuses that."""
    file = ModelFile(content, source)
    records = [t.quantization for t in file.main.tensors if len(items(t.shape)) == 1]
    wrong = [record for record in records if record and record.quantizedDimension]
    for record in wrong:
        record.quantizedDimension = 0
    return file.to_bytes() if wrong else content


def _require_true_shapes(loaded: LoadedFile) -> None:
    """LiteRT works out the shapes of results again, whereas the C relies on those in the file."""
    file, computed = loaded.file, loaded.engine.shapes()
    for index, name in file.result_names().items():
        stored = file.shape(index)
        true = computed.get(index, stored)
        if stored != true and not math.prod(stored) == math.prod(true) == 1:
            raise ValueError(
                f"{file.source} gives {name!r:.80} the shape {stored}, but its op computes {true}. "
                "C needs the true shapes. Copy the file again, or convert it with fixed sizes."
            )


def self_test(name: str, content: bytes, source: str, states: int, is_streaming: bool) -> str:
    content = _mended(content, source)
    loaded = LoadedFile(content, source, keeps_tensors=True, time_limit="auto", isolation="always")
    _require_true_shapes(loaded)
    runtime = "LiteRT"
    if not _WRONG_ON_MICRO & set(map(loaded.file.op_name, loaded.file.operators)):
        try:
            loaded, runtime = LoadedFile(content, source, runtime="micro"), "TFLite Micro"
        except ValueError as error:  # Micro is not installed or refuses the file, so LiteRT stays.
            if mistakes.is_bug(error):
                raise
    rng, file = np.random.default_rng(0), loaded.file
    count = len(loaded.inputs) - states
    inputs = [stored_noise(file, tensor, rng) for tensor in file.main.inputs[:count]]
    zeros = map(np.zeros_like, loaded.noise())
    state = [port.encode(x) for port, x in zip(loaded.inputs, zeros, strict=True)][count:]
    rounds = _STREAMING_STEPS if is_streaming else 1
    for _ in range(rounds):
        results = loaded.engine(inputs + state)
        outputs, state = results[: len(results) - states], results[len(results) - states :]
    has_floats = any(file.dtype(y) == "float32" for op in file.operators for y in op.outputs)
    is_exact = (
        runtime != "LiteRT"
        and not has_floats
        and not _INEXACT & set(map(file.op_name, file.operators))
    )
    arrays = [c_text.array(f"input{index}", x) for index, x in enumerate(inputs)]
    checks = []
    for index, y in enumerate(outputs):
        arrays.append(c_text.array(f"expected{index}", y))
        arrays.append(f"static {c_text.TYPES[y.dtype.name]} output{index}[{y.size}];\n")
        limit = 0.0 if is_exact or not file.quant(file.main.outputs[index]) else 2.0
        if y.dtype.kind == "f":
            steps = [quant.scale for y in file.result_names() if (quant := file.quant(y))]
            limit = max(
                1e-4 * float(np.abs(y).max(initial=0, where=np.isfinite(y))), 2 * (steps or [0])[-1]
            )
        checks.append(
            f"  for (int32_t i = 0; i < {y.size}; i++)\n"
            f"    wrong += differs(output{index}[i], expected{index}[i], {c_text.number(limit)});\n"
        )
    arguments = [f"input{i}" for i in range(count)] + [f"output{i}" for i in range(len(outputs))]
    return f"""/* Holds {name}_run to a run of the same model on {runtime}. */
#include <math.h>
#include <stdio.h>

#include "{name}.h"

{chr(10).join(arrays)}
static int differs(float got, float expected, float limit) {{
  if (got == expected || (isnan(got) && isnan(expected))) return 0;
  return !(got - expected <= limit && expected - got <= limit);
}}

int main(void) {{
  long wrong = 0;
  for (int step = 0; step < {rounds}; step++) {name}_run({", ".join(arguments)});
{"".join(checks)}  printf("{name}: %ld wrong values\\n", wrong);
  return wrong != 0;
}}
"""
