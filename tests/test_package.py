"""The full and the slim wheel, away from the checkout."""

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
    for name in (*PACKAGES, "slim"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info", "dist"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    return source


def unpacked(project, site, *options):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", *options, project], check=True, capture_output=True
    )
    with zipfile.ZipFile(next((project / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    return site


@pytest.fixture(scope="module")
def full(source, tmp_path_factory):
    return unpacked(source, tmp_path_factory.mktemp("full"), "--wheel")


@pytest.fixture(scope="module")
def slim(source, tmp_path_factory):
    """Built by way of a source distribution, which must carry the code from outside its folder."""
    return unpacked(source / "slim", tmp_path_factory.mktemp("slim"))


def files(folder, *parts):
    paths = (path for part in parts for path in (folder / part).rglob("*") if path.is_file())
    names = (path.relative_to(folder).as_posix().removeprefix("core/") for path in paths)
    return {name for name in names if "-info/" not in name and "__pycache__" not in name}


def required(site):
    requirements = map(Requirement, PathDistribution(next(site.glob("*.dist-info"))).requires)
    return {each.name.lower() for each in requirements if each.marker is None}


def test_the_wheel_holds_every_file_and_runs_by_itself(source, full, tmp_path):
    assert files(full, ".") == files(source, *PACKAGES)
    assert {"amem/py.typed", "amem_langchain/py.typed", "amem_llamaindex/py.typed"} <= files(full, ".")
    printed = python(REMEMBER, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(full)})
    assert printed.startswith(str(full)) and "Berlin" in printed


def test_the_slim_wheel_differs_only_in_the_embedders_runtime(full, slim):
    assert files(slim, ".") == files(full, ".")
    assert required(full) - required(slim) == {"sentence-transformers"}
    assert required(slim) - required(full) == {"onnxruntime", "huggingface-hub", "tokenizers"}
    big, small = (PathDistribution(next(site.glob("*.dist-info"))) for site in (full, slim))
    assert small.version == f"{big.version}+slim" and small.entry_points["amem"].value == "amem.cli:main"
    assert set(small.metadata.get_all("Provides-Extra")) == set(big.metadata.get_all("Provides-Extra"))


def test_a_slim_install_recalls_by_meaning_and_names_what_to_install_for_more(slim, tmp_path):
    without = """import sys
sys.modules.update(dict.fromkeys(["sentence_transformers", "transformers", "torch", "sklearn", "scipy", "openai"]))
"""
    asking_for_more = """
for attempt in (
    lambda: amem.AgenticMemory("./other", embedder="all-mpnet-base-v2"),
    lambda: ada.thread("t", summarizer="cluster"),
    lambda: amem.AgenticMemory("./other", llm="openai:any"),
):
    try:
        attempt()
    except amem.MissingExtraError as error:
        print(error)
"""
    printed = python(without + REMEMBER + asking_for_more, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(slim)})
    assert printed.startswith(str(slim)) and "Berlin" in printed and not (tmp_path / "other").exists()
    for install in ("sentence-transformers", "scikit-learn", '"./slim[openai]"'):
        assert f"pip install {install}" in printed
