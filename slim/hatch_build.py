"""Takes the slim build's code and requirements from the full project, so that the two cannot drift apart."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_HERE = Path(__file__).resolve().parent
# A source distribution carries its own copy of the full project.
_FULL = _HERE / "full" if (_HERE / "full").is_dir() else _HERE.parent
_PACKAGES = ("core/amem", "amem_langchain", "amem_llamaindex")


class Requirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        full = tomllib.loads((_FULL / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        metadata.update({name: full[name] for name in metadata["dynamic"]})
        kept = [each for each in full["dependencies"] if not each.startswith("sentence-transformers")]
        metadata["dependencies"] = kept + full["optional-dependencies"]["onnx"]
        metadata["version"] = full["version"] + "+slim"


class Packages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for package in _PACKAGES:
            build_data["force_include"][str(_FULL / package)] = Path(package).name
