import ast
import json

import pytest

from tests.helpers import ROOT

# A part may import only itself and those before it.
ORDER = [
    "lazy", "mistakes", "wording", "naming",
    "files", "overwriting", "run_folder", "user_code",
    "c_text", "interface", "reading", "hyperparams", "tflite", "runtime", "sound", "report", "ops",
    "layers", "keras2", "model_files", "graph", "quant", "models", "caffe", "dumps", "codegen",
    "exporting", "pruning", "training", "cli",
]  # fmt: skip
WITHOUT_TENSORFLOW = [
    "__init__", "lazy", "mistakes", "wording", "naming", "files", "overwriting",
    "run_folder", "user_code", "c_text", "interface", "model_files", "hyperparams",
    "reading", "tflite", "runtime", "sound", "report", "codegen", "cli",
]  # fmt: skip
# These only keep released import paths working.
FORWARDERS = {"tflite/comparison.py", "tflite/report.py"}


def imported(tree):
    for node in ast.walk(tree):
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
        for name in imported(ast.parse(source.read_text())):
            if name == ["lingvo_lite"]:  # The public API stands above all but the command.
                assert part == "cli", source
                continue
            assert name[0] != "lingvo_lite" or name[1] in ORDER[: ORDER.index(part) + 1], source
            assert name[:2] not in (["keras", "src"], ["tensorflow", "python"]), source


def module_file(name):
    """Returns the file of a module of ours, or of the module that defines `name`."""
    path = ROOT.joinpath(*name)
    found = [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.exists()]
    return found[0] if found else module_file(name[:-1])


def loaded_with(source, seen):
    """Adds the top-level packages and the files of ours that importing `source` loads."""
    if source in seen:
        return seen
    seen.add(source)
    tree = ast.parse(source.read_text())
    tree.body = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    for name in imported(tree):
        seen.add(name[0])
        for length in range(1, len(name) + 1) if name[0] == "lingvo_lite" else ():
            loaded_with(module_file(name[:length]), seen)
    return seen


@pytest.mark.parametrize("part", WITHOUT_TENSORFLOW)
def test_these_parts_import_no_tensorflow(part):
    package = ROOT / "lingvo_lite"
    sources = [*package.glob(f"{part}.py"), *package.glob(f"{part}/**/*.py")]
    assert sources
    for source in sources:
        assert not {"keras", "tensorflow"} & loaded_with(source, set()), source


def test_that_rule_sees_an_indirect_import():
    assert "tensorflow" in loaded_with(ROOT / "lingvo_lite/training/__init__.py", set())


def test_every_part_has_its_place():
    parts = {path.stem for path in (ROOT / "lingvo_lite").glob("[a-z]*")}
    assert parts - {"py"} == set(ORDER)


def test_notebooks_have_no_outputs():
    notebooks = [json.loads(path.read_text()) for path in ROOT.glob("colab/*.ipynb")]
    assert len(notebooks) == 4
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook["cells"])
