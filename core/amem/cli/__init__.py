"""The `amem` command."""

import sys

import typer

from amem.cli.common import report
from amem.errors import AmemError

app = typer.Typer(
    help="Long-term memory for LLM agents.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def main() -> None:
    try:
        app()
    except AmemError as error:
        report(f"amem: {error}")
        sys.exit(1)
