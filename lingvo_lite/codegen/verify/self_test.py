"""Writes a program that repeats the golden runs on any processor, with little flash."""

import numpy as np

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.verify.golden import NOISE_IN_C, Golden, comparable

# A prime, so that each sum takes its values from all channels.
_MOST_SUMS = 127


def self_test(name: str, golden: Golden) -> str:
    arrays, draws, additions, checks = [], [], [], []
    for index, (x, (least, width)) in enumerate(zip(golden.inputs[0], golden.ranges, strict=True)):
        kind = c_text.TYPES[x.dtype.name]
        value = f"(int32_t)((uint32_t)noise(run) * {width} >> 16)"
        if kind == "float":
            value = f"(float)noise(run) * {width} / 65536"
        arrays.append(f"static {kind} input{index}[{x.size}];\n")
        draws.append(f"    EACH({x.size}) input{index}[i] = ({kind})({least} + {value});\n")
    for index, (y, limit) in enumerate(zip(golden.outputs, golden.limits, strict=True)):
        size, count = y[0].size, min(y.size, _MOST_SUMS)
        sums = np.bincount(np.arange(y.size) % count, comparable(y).ravel())
        limit *= -(-y.size // count)
        kind, value = "int64_t", f"output{index}[i]"
        if y.dtype.kind == "f":  # The expected sums are stored as floats, which rounds them.
            kind, value = "double", f"isfinite({value}) ? {value} : -1"
            limit += 1e-6 * float(np.abs(sums).max())
        arrays += [
            f"static {c_text.TYPES[y.dtype.name]} output{index}[{size}];\n",
            f"static {kind} sums{index}[{count}];\n",
            c_text.array(f"expected{index}", sums.astype("f4" if kind == "double" else "i8")),
        ]
        additions.append(
            f"    EACH({size}) sums{index}[(run * {size} + i) % {count}] += {value};\n"
        )
        error = f"fabs((double)(sums{index}[i] - expected{index}[i]))"
        checks.append(f"  EACH({count}) wrong += !({error} <= {c_text.number(limit)});\n")
    arguments = [f"input{i}" for i in range(len(draws))] + [
        f"output{i}" for i in range(len(checks))
    ]
    return f"""\
/* Holds {name}_run to {len(golden.inputs)} runs of the same model on {golden.runtime}.
   To save flash, the inputs are computed, and the outputs are compared as a few sums. */
#include <math.h>
#include <stdio.h>

#include "../{name}.h"

#define EACH(count) for (int32_t i = 0; i < (count); i++)

{"".join(arrays)}
{NOISE_IN_C}
int main(void) {{
  long wrong = 0;
  for (int32_t run = 0; run < {len(golden.inputs)}; run++) {{
{"".join(draws)}    {name}_run({", ".join(arguments)});
{"".join(additions)}  }}
{"".join(checks)}  printf("{name}: %ld wrong values\\n", wrong);
  return wrong != 0;
}}
"""
