"""The code in the docstrings, the README and the docs runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

import gi_keras as gi

ROOT = Path(__file__).parent.parent
DOCSTRINGS = [
    test
    for module in pkgutil.walk_packages(gi.__path__, "gi_keras.")
    for test in doctest.DocTestFinder().find(importlib.import_module(module.name))
    if test.examples
]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("test", DOCSTRINGS, ids=lambda test: test.name)
@pytest.mark.slow
def test_docstring(test):
    test.globs = {"gi": gi, "keras": keras, "np": np}
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("page", [p for p in PAGES if extract_code(p)], ids=lambda page: page.name)
@pytest.mark.slow
def test_page(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(compile(extract_code(page), page.name, "exec"), {})


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert script["PAGE"].read_text("utf-8") == script["render_page"](), "Run docs/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
