"""Builds the C of many small files as one program, since starting the compiler takes longest."""

import re
import subprocess

import numpy as np

from lingvo_lite.codegen.c99 import c_text
from lingvo_lite.codegen.generate import write_c
from lingvo_lite.runtime.runner import LoadedFile

WARNINGS = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def random_inputs(file, count):
    rng = np.random.default_rng(0)

    def draw(tensor):
        if file.dtype(tensor) == "float32":
            return rng.uniform(-3, 3, file.shape(tensor)).astype(np.float32)
        dtype = file.dtype(tensor)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if file.quant(tensor) else (0, 1)
        return np.asarray(rng.integers(low, high + 1, file.shape(tensor)), dtype)

    return [list(map(draw, file.main.inputs)) for _ in range(count)]


def generate_all(contents, folder):
    """Writes the files as net0, net1 and so on, and returns C that includes them all."""
    text = "#include <math.h>\n#include <stdio.h>\n"
    for number, content in enumerate(contents):
        (folder / "model.tflite").write_bytes(content)
        write_c(folder / "model.tflite", folder, f"net{number}", None, "speed")
        # Each file's static names get its number, so that they fit in one translation unit.
        source = (folder / f"net{number}.c").read_text()
        start = r"(?:static|SPECIALIZED) [^=(\[{;]*|struct |union |typedef \w+ |} "
        pattern = rf"^(?:{start})\b(\w+)(?:\(|\[| [={{]|;)"
        names = set(re.findall(pattern, source, re.MULTILINE)) - {"struct", "union"}
        text += "".join(f"#define {name} {name}_of_{number}\n" for name in names)
        text += f'#include "net{number}.c"\n' + "".join(f"#undef {name}\n" for name in names)
    return text


def _calls(number, file, runs):
    tensors = file.main.inputs + file.main.outputs
    names = [f"array{place}" for place in range(len(tensors))]
    arrays = "".join(
        f"static {c_text.TYPES[file.dtype(t)]} {name}[{np.prod(file.shape(t), dtype=int)}];"
        for name, t in zip(names, tensors, strict=True)
    )
    count = len(file.main.inputs)
    reads = "".join(f"if (!fread({x}, sizeof {x}, 1, stdin)) return 1;\n" for x in names[:count])
    writes = "".join(f"fwrite({y}, sizeof {y}, 1, stdout);" for y in names[count:])
    run = f"net{number}_run({', '.join(names)});"
    return f"for (int run = 0; run < {runs}; run++) {{ {arrays} {reads} {run} {writes} }}\n"


def differences_from_micro(contents, folder, runs=4, flags=SANITIZERS):
    """Returns the largest error of each named file whose C does not give Micro's results."""
    micros = {name: LoadedFile(data, name, runtime="micro") for name, data in contents.items()}
    inputs = {name: random_inputs(micro.file, runs) for name, micro in micros.items()}
    calls = [_calls(number, micro.file, runs) for number, micro in enumerate(micros.values())]
    main = f"int main(void) {{\n{''.join(calls)}return 0;\n}}\n"
    (folder / "all.c").write_text(generate_all(contents.values(), folder) + main)
    fed = b"".join(x.tobytes() for each in inputs.values() for run in each for x in run)
    for command in (["gcc", *WARNINGS, *flags, "all.c", "-lm"], ["./a.out"]):
        done = subprocess.run(command, cwd=folder, input=fed, capture_output=True)
        assert not done.returncode, done.stderr.decode()[:3000]
    errors, start = {}, 0
    for name, micro in micros.items():
        steps = int("LOG_SOFTMAX" in map(micro.file.op_name, micro.file.operators))
        for want in (y for run in inputs[name] for y in micro.engine(run)):
            got = np.frombuffer(done.stdout, want.dtype, want.size, start)
            start += want.nbytes
            error = np.abs(got.astype(float) - want.ravel()).max()
            if not error <= (1e-5 * np.abs(want).max() if want.dtype.kind == "f" else steps):
                errors[name] = max(error, errors.get(name, 0))
    return errors
