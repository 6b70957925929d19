"""Puts the data, the scripts and the styles into one file that can reach nothing outside itself."""

import base64
import hashlib
import json
import os
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from amem._support import files
from amem._support.validation import Name, Positive, parse
from amem.conversation.context import DEFAULT_RECALL_BUDGET
from amem.errors import MissingExtraError, StorageError
from amem.scope import Scope
from amem.viewer.administration import Administration

DEFAULT_LIMIT = 5000
_SCRIPTS = ("model.js", "text.js", "views.js", "detail.js", "plots.js", "navigation.js")


def write_page(
    scope: Scope,
    file: str | os.PathLike[str],
    *,
    query: str | None = None,
    budget: int = DEFAULT_RECALL_BUDGET,
    limit: int = DEFAULT_LIMIT,
    project: str | None = None,
) -> int:
    """Write the page, readable by its owner alone, and return the number of notes on it.

    It holds every rule, fact and core block. Of the notes, it holds what `query` recalls within `budget` tokens, and
    then the newest, up to `limit` in all. With a `project`, it holds only what a conversation in that project can
    recall, and asks `query` there. Credentials are masked, in transcripts too.
    """
    if not all(map(find_spec, ("plotly", "networkx", "sklearn"))):
        raise MissingExtraError.naming("viz", "the viewer")
    from amem.viewer import data, plots, snapshot

    parse(Positive, limit, "limit")
    parse(Name | None, project, "project")
    path = Path(file)
    if path.is_dir() or not path.parent.is_dir():
        raise StorageError(f"cannot write {path}: name a file in a folder that exists")
    admin = Administration(scope.memory)
    recalled = []
    if query is not None:
        recalled = [note.id for note in admin.prompt_for(scope.id, query, budget, project, []).recall.notes]
    with admin.read(scope.id) as stored:
        seen = snapshot.Snapshot(stored, project, recalled, limit)
    described = data.describe(seen, scope.id) | {"project": project, "plots": plots.describe(seen, admin)}
    if query is not None:
        described["asked"] = data.describe_prompt(seen, scope, query, budget, project)
    with files.replacing(path) as page:
        page.write(_html(data.masked(seen, described)).encode())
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
    return resources.files("amem.viewer").joinpath(name).read_text(encoding="utf-8")


def _policy_hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
