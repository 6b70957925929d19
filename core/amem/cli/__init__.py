"""The `amem` command."""

import io
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from amem.cli import doctor, opening, operating, output, reading, removing, summarize, writing
from amem.cli.evaluate import evaluate
from amem.errors import AmemError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Write": {
        "add": writing.add,
        "add-fact": writing.add_fact,
        "import": writing.import_file,
        "edit": writing.edit,
        "supersede": writing.supersede,
        "merge": writing.merge,
    },
    "Read": {
        "search": reading.search,
        "recall": reading.recall,
        "profile": reading.profile,
        "facts": reading.facts,
        "notes": reading.notes,
        "show": reading.show,
        "scopes": reading.scopes,
        "stats": reading.stats,
        "export": reading.export,
        "view": reading.view,
    },
    "Forget": {
        "forget": removing.forget,
        "erase": removing.erase,
        "prune": removing.prune,
        "compact": removing.compact,
    },
    "Operate": {
        "mcp": operating.mcp,
        "worker": operating.worker,
        "jobs": operating.jobs,
        "enrich": operating.enrich,
        "reembed": operating.reembed,
        "doctor": doctor.doctor,
        "backup": operating.backup,
        "migrate": operating.migrate,
    },
    "Without a store": {"summarize": summarize.summarize, "eval": evaluate},
}
for _panel, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        output.say(f"amem {version('amem')}")
        raise typer.Exit


@app.callback()
def _amem(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    mask_secrets: Annotated[
        bool | None,
        typer.Option(
            "--mask-secrets/--no-mask-secrets",
            envvar="AMEM_MASK_SECRETS",
            help="Whether credentials are masked. By default, as when the store was last opened; a new one masks.",
        ),
    ] = None,
) -> None:
    """Long-term memory for LLM agents."""
    opening.masking_option.set(mask_secrets)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    with output.warnings_held() as warnings:
        status, error = _run(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
    # An error stands alone: the warnings that led up to it would only repeat it.
    lines = [error] if error else warnings
    for line in lines:
        output.report(f"amem: {line}")
    if status:
        sys.exit(status)


def _run(arguments: list[str]) -> tuple[int, str | None]:
    try:
        status = app(arguments, prog_name="amem", standalone_mode=False)
        output.flush()
    except AmemError as error:
        return 1, str(error)
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "amem")
        return error.exit_code, f"{error.format_message()} (see `{command} --help`)"
    except typer.Exit as end:
        return end.exit_code, None
    except typer.Abort:
        return 1, "canceled; nothing was changed"
    except OSError as error:
        return 1, str(error)
    except Exception as error:  # its message could quote stored text
        return 1, f"unexpected {type(error).__name__}, which is a bug in amem"
    return status or 0, None
