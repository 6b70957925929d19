"""The wheel, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support import python

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_and_runs_by_itself(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("core", "amem_langchain", "amem_llamaindex"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    expected = {str(p.relative_to(source)).removeprefix("core/") for p in source.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
        wheel.extractall(site)
    script = """import amem
ada = amem.AgenticMemory("./memory").scope("ada")
ada.add("I moved to Berlin")
print(amem.__file__, ada.recall("Where do I live?").text)"""
    printed = python(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert printed.startswith(str(site)) and "Berlin" in printed
    assert {"amem/py.typed", "amem_langchain/py.typed", "amem_llamaindex/py.typed"} <= expected
