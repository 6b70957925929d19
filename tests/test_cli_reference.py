"""The reference in docs/cli.md matches the command line. Run this file with Python to write it again."""

import textwrap
from collections import Counter
from pathlib import Path

from typer.main import get_command

from amem.cli import app

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"
MARK = "<!-- Generated from here on by: python tests/test_cli_reference.py -->\n"
# An option that this many commands take in the same sense is described once.
SHARED_BY = 3


def spelled(parameter):
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + "..." * (parameter.nargs != 1)
    return " ".join(filter(None, [", ".join([*parameter.opts, *parameter.secondary_opts]), parameter.metavar]))


def wrapped(text, indent=""):
    return textwrap.fill(text, 140, subsequent_indent=indent, break_on_hyphens=False) + "\n"


def item(parameter):
    default = parameter.default
    if getattr(parameter, "is_flag", False):
        default = parameter.opts[0] if default else None
    choices = ", ".join(f"`{choice}`" for choice in parameter.type_descriptor.choices or ())
    parts = [
        f"- `{spelled(parameter)}`{f' (`{parameter.envvar}`)' if parameter.envvar else ''}: {parameter.help}",
        choices and f"One of {choices}.",
        parameter.required and parameter.param_type_name == "option" and "Required.",
        default is not None and f"Default: `{default}`.",
    ]
    return wrapped(" ".join(filter(None, parts)), "  ")


def section(name, command, shared):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join(["amem", name, *(spelled(each) if each.required else f"[{spelled(each)}]" for each in arguments)])
    common = ", ".join(f"`{each.opts[0]}`" for each in command.params if item(each) in shared)
    own = [item(each) for each in sorted(command.params, key=lambda each: each not in arguments)]
    parts = [
        f"\n### `{usage}`\n",
        wrapped(f"{command.help} Shared options: {common}."),
        "".join(line for line in own if line not in shared),
    ]
    return "\n".join(filter(None, parts))


def refreshed():
    root = get_command(app)
    uses = Counter(item(each) for command in root.commands.values() for each in command.params)
    shared = [line for line, count in uses.most_common() if count >= SHARED_BY]
    parts = [
        PAGE.read_text("utf-8").partition(MARK)[0] + MARK,
        "\nThese stand before the command:\n\n",
        *map(item, root.params),
        "\nThese are shared by the commands that name them:\n\n",
        *shared,
        *(section(name, command, shared) for name, command in root.commands.items()),
    ]
    return "".join(parts)


def test_the_reference_is_up_to_date():
    assert PAGE.read_text("utf-8") == refreshed(), "run: python tests/test_cli_reference.py"


if __name__ == "__main__":
    PAGE.write_text(refreshed(), "utf-8")
