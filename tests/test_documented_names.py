"""The names and arguments that the manual has shown still exist."""

import inspect
import pkgutil
from pathlib import Path
from typing import Unpack, get_args, get_origin

LINES = Path(__file__).with_name("documented_names.txt").read_text(encoding="utf-8").splitlines()


def missing_arguments(name, arguments):
    found = pkgutil.resolve_name(name)
    if not arguments:
        return []
    taken = inspect.signature(found.__init__ if inspect.isclass(found) else found).parameters
    names = {*taken, *getattr(found, "model_fields", ())}
    for parameter in taken.values():
        if get_origin(parameter.annotation) is Unpack:
            names.update(get_args(parameter.annotation)[0].__annotations__)
    return [each for each in arguments if each not in names]


def test_every_documented_name_takes_its_documented_arguments():
    documented = (line.split() for line in LINES if not line.startswith("#"))
    missing = {name: missing_arguments(name, arguments) for name, *arguments in documented}
    assert {name: arguments for name, arguments in missing.items() if arguments} == {}
