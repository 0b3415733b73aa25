"""What a new process loads. Each case needs one, because this process has TensorFlow already."""

import ast
import concurrent.futures

import pytest
from keras import layers

import lingvo_lite as ll
from tests.helpers import ROOT, chain, noise, run_python

FORMAT_1 = ROOT / "tests/released/format_1"

WITHOUT_TENSORFLOW = """
import contextlib, sys
import numpy as np
import lingvo_lite as ll
from lingvo_lite import Params, cli

file, step, folder = sys.argv[1:]
for words in [[], *([name] for name in cli.COMMANDS)]:
    with contextlib.suppress(SystemExit):
        cli.main([*words, "--help"])
for words in ["inspect", file], ["bench", file], ["generate-c", file, "-o", folder]:
    assert cli.main(words) == 0
ll.generate_c(file, folder)
for runtime in "litert", "micro":
    assert ll.Runner(file, runtime)(np.ones((3, 4))).shape == (3, 2)
ll.Stream(step).reset()
p = Params()
p.Define("init", ll.WeightInit.Gaussian(0.5), "")
assert p.Copy().FromText(p.ToText()).init.scale == 0.5
assert set(ll.__all__) <= set(dir(ll))
print(sorted({"keras", "tensorflow"} & set(sys.modules)))
"""


def test_files_and_params_need_no_tensorflow(path, tmp_path):
    ll.export(chain((4,), layers.Dense(2)), path, "int8", noise(8, 4))
    printed = run_python(WITHOUT_TENSORFLOW, path, FORMAT_1 / "step.tflite", tmp_path)
    assert printed.count("usage: lingvo-lite") == 9 and printed.splitlines()[-1] == "[]"


LOAD = """
import sys, keras
for name in "float", "quantized", "qdomain", "optimized", "caffe":
    keras.models.load_model(f"{sys.argv[1]}/{name}.keras")
assert keras.saving.get_registered_object("lingvo_lite>keras_2_hard_sigmoid")
assert not any("lingvo_lite" in type(x).__module__ for x in [*sys.meta_path, keras.__loader__])
"""
# The layers' own tests load a model in a process that imports Keras first.
FIRST_LINES = [
    "import lingvo_lite, keras",
    "import lingvo_lite, tensorflow",
    "import lingvo_lite.ops",  # Keras arrives while a module that the layers need is half imported.
    "import lingvo_lite as ll, sys; ll.Params.Load(open(sys.argv[1] + '/params.txt').read())",
]


def test_any_order_of_imports_finds_our_classes():
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda first: run_python(first + LOAD, FORMAT_1), FIRST_LINES))


def test_type_checkers_see_the_names_that_programs_get():
    tree, declared = ast.parse((ROOT / "lingvo_lite/__init__.py").read_text()), {}
    block = next(node for node in tree.body if isinstance(node, ast.If))
    exec(compile(ast.Module(block.body, []), "declarations", "exec"), {}, declared)
    assert declared == {name: getattr(ll, name) for name in ll.__all__}
    with pytest.raises(AttributeError, match="has no attribute 'exprot'"):
        _ = ll.exprot
