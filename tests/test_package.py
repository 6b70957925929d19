"""The wheel, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support import python

ROOT = Path(__file__).parent.parent
PACKAGES = ("core", "amem_langchain", "amem_llamaindex")
REMEMBER = """import amem
ada = amem.AgenticMemory("./memory").scope("ada")
ada.add("I moved to Berlin")
print(amem.__file__, ada.recall("Where do I live?").text)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info", "dist"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    return source


@pytest.fixture(scope="module")
def site(source, tmp_path_factory):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--wheel", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path_factory.mktemp("site"))
    return site


def files(folder, *parts):
    paths = (path for part in parts for path in (folder / part).rglob("*") if path.is_file())
    names = (path.relative_to(folder).as_posix().removeprefix("core/") for path in paths)
    return {name for name in names if "-info/" not in name and "__pycache__" not in name}


def test_the_wheel_holds_every_file_and_asks_for_no_pytorch(source, site):
    assert files(site, ".") == files(source, *PACKAGES)
    assert {"amem/py.typed", "amem_langchain/py.typed", "amem_llamaindex/py.typed"} <= files(site, ".")
    requirements = map(Requirement, PathDistribution(next(site.glob("*.dist-info"))).requires)
    required = {each.name.lower() for each in requirements if each.marker is None}
    assert "onnxruntime" in required and not required & {"torch", "sentence-transformers"}


def test_the_base_install_recalls_by_meaning_and_names_what_to_install_for_more(site, tmp_path):
    without = """import sys
sys.modules.update(dict.fromkeys(["sentence_transformers", "transformers", "torch", "sklearn", "scipy", "openai"]))
"""
    asking_for_more = """
ada.thread("t", summarizer="cluster")
for options in ({"embedder": "all-mpnet-base-v2"}, {"llm": "openai:any"}):
    try:
        amem.AgenticMemory("./other", **options)
    except amem.MissingExtraError as error:
        print(error)
"""
    printed = python(without + REMEMBER + asking_for_more, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert printed.startswith(str(site)) and "Berlin" in printed and not (tmp_path / "other").exists()
    for extra in ("sentence-transformers", "openai"):
        assert f'pip install ".[{extra}]"' in printed


def test_a_new_store_needs_no_migration_tool(tmp_path):
    code = "import amem, sys; amem.AgenticMemory('./memory', worker=False).close(); print('alembic' in sys.modules)"
    assert python(code, cwd=tmp_path) == "False\n"
