"""Puts the data, the scripts and the styles into one file that can reach nothing outside itself."""

import base64
import hashlib
import json
import os
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from amem import validation
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.errors import MissingExtraError, StorageError
from amem.scope import Scope

DEFAULT_LIMIT = 5000
_SCRIPTS = ("model.js", "plots.js", "list.js", "detail.js", "main.js")


def write_page(
    scope: Scope,
    file: str | os.PathLike[str],
    *,
    query: str | None = None,
    budget: int = DEFAULT_RECALL_BUDGET,
    limit: int = DEFAULT_LIMIT,
) -> int:
    """Write the page, readable by its owner alone, and return the number of notes on it.

    It holds what `query` recalls within `budget` tokens, and then the newest notes, up to `limit` in all.
    """
    if not all(map(find_spec, ("plotly", "networkx", "sklearn"))):
        raise MissingExtraError.naming("viz", "the viewer")
    from amem.viewer import data, snapshot

    validation.whole_number(limit, "limit", minimum=1)
    path = Path(file)
    # Checked first, because the maps of a large scope take minutes.
    if path.is_dir() or not path.parent.is_dir():
        raise StorageError(f"cannot write {path}: name a file in a folder that exists")
    recall = None if query is None else scope.recall(query, budget)
    seen = snapshot.take(scope, [note.id for note in recall.notes] if recall else [], limit)
    described = data.describe(seen) | {
        "scope": scope.id,
        "recall": recall and data.describe_recall(recall, seen) | {"query": query, "budget": budget},
    }
    _write_privately(path, _html(described))
    return len(seen.notes)


def _html(described: dict[str, Any]) -> str:
    from plotly.offline import get_plotlyjs

    plotly, script = get_plotlyjs(), "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        script_hashes=" ".join(map(_policy_hash, (plotly, script))),
        style=_asset("page.css"),
        plotly=plotly,
        script=script,
        # With no "<" in it, the data can neither close its element nor open a comment.
        data=json.dumps(described, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return files("amem.viewer").joinpath(name).read_text(encoding="utf-8")


def _policy_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _write_privately(path: Path, html: str) -> None:
    try:
        path.touch(0o600)
        if path.is_file():  # one that was there may be open to others; a device such as /dev/stdout is left alone
            path.chmod(0o600)
        path.write_text(html, encoding="utf-8", newline="\n")
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None
