"""Pins what is promised to keep working. Run this file to add new names to the list; no line may ever leave it."""

import dataclasses
import importlib
import inspect
from pathlib import Path
from typing import Unpack, get_args, get_origin

import typer

import amem
from amem.cli import app

PINNED = Path(__file__).with_name("public_interface.txt")
PACKAGES = ["amem", "amem.testing", "amem.viewer", "amem_langchain", "amem_llamaindex"]
LAZY = {"amem_langchain": ["AMemMemory"]}
# Private, but pydantic allows no underscore before the name of a field.
PLUMBING = {"engine", "thread_options", "policy", "store", "sub_agent"}
# Users get these from other objects, so their constructors are private.
HANDED_OUT = {"Scope", "Thread", "Blocks", "Toolbox", "ToolSpec", "Context", "Turn", "Embedder", "PagingPolicy"}
HANDED_OUT |= {"Value", "Values"}


def arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else position
        is_plain = isinstance(parameter.default, int | float | str | None) and len(repr(parameter.default)) < 40
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if is_plain else "=..."
        if parameter.name != "self":
            yield f"{name}({parameter.name}{default}) {place}"
        if get_origin(parameter.annotation) is Unpack:
            (options,) = get_args(parameter.annotation)
            yield from (f"{name}({option}=...) option" for option in options.__annotations__)


def members(name, cls):
    is_result = cls.__module__ == "amem.types" or cls.__name__ in HANDED_OUT
    own = [base for base in cls.__mro__ if base.__module__.startswith("amem")]
    if (
        not is_result
        and cls.__module__ != "amem_llamaindex.memory"
        and (constructor := next((b.__init__ for b in own if "__init__" in vars(b)), None))
    ):
        yield from arguments(name, constructor)
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for member in {*fields, *(each for base in own for each in (*vars(base), *inspect.get_annotations(base)))}:
        if not member.startswith(("_", "model_")) and member not in PLUMBING:
            yield f"{name}.{member}"
            if inspect.isroutine(value := inspect.getattr_static(cls, member, None)):
                yield from arguments(f"{name}.{member}", getattr(value, "__func__", value))


def interface():
    for package in map(importlib.import_module, PACKAGES):
        for name in {*package.__all__, *LAZY.get(package.__name__, ())}:
            yield (full_name := f"{package.__name__}.{name}")
            value = getattr(package, name)
            yield from members(full_name, value) if inspect.isclass(value) else arguments(full_name, value)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"$ amem {name} {option}" for parameter in command.params for option in parameter.opts)
    for spec in amem.tool_specs(forget=True):
        yield from (f"tool {spec.name}({argument})" for argument in spec.arguments.model_fields)


def test_the_interface_is_the_pinned_one():
    pinned, current = set(PINNED.read_text(encoding="utf-8").splitlines()), set(interface())
    assert sorted(pinned - current) == [], "these were promised and are gone"
    assert sorted(current - pinned) == [], "these are new: make them private, or pin them"


def test_every_error_is_an_amem_error_and_no_runtime_error():
    errors = [getattr(amem, name) for name in amem.__all__ if name.endswith("Error")]
    assert errors and all(issubclass(error, amem.AmemError) and not issubclass(error, RuntimeError) for error in errors)


if __name__ == "__main__":
    lines = {*PINNED.read_text(encoding="utf-8").splitlines(), *interface()}
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)), encoding="utf-8")
