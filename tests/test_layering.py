import ast
import json

import pytest

from tests.helpers import ROOT

# A part may import only itself and those before it.
ORDER = [
    "lazy", "mistakes",
    "files", "c_text", "interface", "model_files", "hyperparams", "tflite", "runtime", "report",
    "ops", "layers", "graph", "quant", "models", "caffe", "dumps", "codegen", "exporting",
    "training", "cli",
]  # fmt: skip
# These only keep released import paths working.
FORWARDERS = {"tflite/comparison.py", "tflite/report.py"}


def imported(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


@pytest.mark.parametrize("part", ORDER)
def test_imports_point_one_way(part):
    package = ROOT / "lingvo_lite"
    for source in [*package.glob(f"{part}.py"), *package.glob(f"{part}/**/*.py")]:
        if source.relative_to(package).as_posix() in FORWARDERS:
            continue
        for name in imported(source):
            assert name[0] != "lingvo_lite" or name[1] in ORDER[: ORDER.index(part) + 1], source
            assert part != "hyperparams" or name[0] not in ("keras", "tensorflow"), source
            assert name[:2] not in (["keras", "src"], ["tensorflow", "python"]), source


def test_every_part_has_its_place():
    parts = {path.stem for path in (ROOT / "lingvo_lite").glob("[a-z]*")}
    assert parts - {"py"} == set(ORDER)


def test_notebooks_have_no_outputs():
    notebooks = [json.loads(path.read_text()) for path in ROOT.glob("colab/*.ipynb")]
    assert len(notebooks) == 4
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook["cells"])
