"""The reference in docs/cli.md matches the command line. Run this file with Python to write it again."""

from pathlib import Path

from typer.main import get_command

from amem.cli import app

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"
MARK = "<!-- Generated from here on by: python tests/test_cli_reference.py -->\n"


def spelled(parameter):
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + "..." * (parameter.nargs != 1)
    return " ".join(filter(None, [", ".join([*parameter.opts, *parameter.secondary_opts]), parameter.metavar]))


def row(parameter):
    default = parameter.default
    if getattr(parameter, "is_flag", False):
        default = parameter.opts[0] if default else None
    choices = ", ".join(f"`{choice}`" for choice in parameter.type_descriptor.choices or ())
    cells = [
        f"`{spelled(parameter)}`",
        " ".join((parameter.help or "").split()) + (f" Choices: {choices}." if choices else ""),
        "required" if parameter.required else "" if default is None else f"`{default}`",
        f"`{parameter.envvar}`" if parameter.envvar else "",
    ]
    return f"| {' | '.join(cells)} |\n"


def section(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join(["amem", name, *(spelled(each) if each.required else f"[{spelled(each)}]" for each in arguments)])
    rows = "".join(map(row, sorted(command.params, key=lambda each: each not in arguments)))
    return (
        f"\n### `{usage}`\n\n{command.help}\n\n| Argument | Meaning | Default | Variable |\n|---|---|---|---|\n{rows}"
    )


def refreshed():
    sections = (section(name, command) for name, command in get_command(app).commands.items())
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "".join(sections)


def test_the_reference_is_up_to_date():
    assert PAGE.read_text("utf-8") == refreshed(), "run: python tests/test_cli_reference.py"


if __name__ == "__main__":
    PAGE.write_text(refreshed(), "utf-8")
