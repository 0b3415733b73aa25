import doctest
import importlib
import pkgutil
import re

import pytest

import lingvo_lite as ll
from docs import make_layers, make_ops
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(CODE.findall(page.read_text())), page.name, "exec"), {})


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_layers_page_is_current():
    assert (ROOT / "docs/layers.md").read_text() == make_layers.page()


def test_the_ops_page_is_current():
    assert (ROOT / "docs/ops.md").read_text() == make_ops.page()


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(ll.__path__, "lingvo_lite.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert not any(result.failed for result in results)
