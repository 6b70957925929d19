"""What commands print. Stored text never reaches the terminal as markup or as a control character."""

import dataclasses
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from amem.errors import StorageError
from amem.text.quoting import printable
from amem.types import Fact, Merged, Note, Pruned

_CLOSED_PIPE_STATUS = 141  # as a shell reports SIGPIPE
_EXCERPT = 100

logger = logging.getLogger("amem")


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Python flushes once more at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(_CLOSED_PIPE_STATUS) from None
        raise StorageError(f"cannot write the output: {error.strerror}") from None


def write(text: str) -> None:
    with _writing():
        sys.stdout.write(text)


def flush() -> None:
    with _writing():
        sys.stdout.flush()


def say(text: str = "") -> None:
    write(f"{printable(text)}\n")


def report(message: str) -> None:
    """Print the message on stderr, as one line."""
    print(flat(message), file=sys.stderr)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """Show a progress bar on stderr, if that is a terminal. Yields `update(done, total)`; None is an unknown total."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def say_json(value: object) -> None:
    encoded = json.dumps(value, ensure_ascii=False, indent=2, default=_plain)
    harmful = {ord(each): f"\\u{ord(each):04x}" for each in set(encoded) if printable(each) != each}
    write(f"{encoded.translate(harmful)}\n")


def say_result(value: object, text: str, *, as_json: bool) -> None:
    if as_json:
        say_json(value)
    else:
        say(text)


def _plain(value: Any) -> object:
    return value.isoformat() if isinstance(value, datetime) else dataclasses.asdict(value)


def say_fields(fields: Mapping[str, object]) -> None:
    """Print each field that has a value, with names and values in two columns."""
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value not in (None, ""):
            say(f"{name:<{width}}{indented(str(value), width).lstrip()}")


def indented(text: str, columns: int = 4) -> str:
    """Indent every line, so that stored text cannot be mistaken for the command's own output."""
    return "\n".join(" " * columns + line for line in printable(text).split("\n"))


def flat(text: str) -> str:
    return " ".join(printable(text).split())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def tally(sizes: Merged | Pruned) -> str:
    return f"{counted(sizes.messages, 'message')}, {counted(sizes.notes, 'note')} and {counted(sizes.facts, 'fact')}"


def headline(item: Note | Fact) -> str:
    """The id, the time, the speaker and the state of a note or a fact, on one line."""
    parts = [item.id, f"{item.at:%Y-%m-%d %H:%M}"]
    if isinstance(item, Note):
        parts.append(item.speaker or item.role or "")
    else:
        parts += [item.kind, item.speaker or "", item.topic]
        if item.pinned:
            parts.append("(pinned)")
        if item.expires:
            parts.append(f"(until {item.expires:%Y-%m-%d})")
        if item.held_back:
            parts.append("(held back)")
    if item.project:
        parts.append(f"(project {item.project})")
    if item.superseded_by:
        parts.append(f"(replaced by {item.superseded_by})")
    return "  ".join(flat(part) for part in parts if part)


def text_of(item: Note | Fact) -> str:
    return item.content if isinstance(item, Note) else item.text


def excerpt(item: Note | Fact) -> str:
    line = flat(text_of(item)[: 4 * _EXCERPT])
    return f"{headline(item)}  {line[:_EXCERPT]}{'…' if len(line) > _EXCERPT else ''}"


class _Held(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.lines[f"warning: {record.getMessage()}"] = None


@contextmanager
def warnings_held() -> Iterator[dict[str, None]]:
    """Collects each distinct warning, to be printed once and not through a progress bar."""
    held = _Held()
    logger.addHandler(held)
    try:
        yield held.lines
    finally:
        logger.removeHandler(held)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return flat(super().format(record))


@contextmanager
def logging_live() -> Iterator[None]:
    """Log to stderr at once, from INFO up, instead of holding warnings. For long-running commands."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
    handlers, level = logger.handlers, logger.level
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers = handlers
        logger.setLevel(level)
