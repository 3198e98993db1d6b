"""The subcommands. Each imports what it needs, so that --help answers at once."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxaudit.cli import process
from jaxaudit.errors import InputError

if TYPE_CHECKING:
    from jaxaudit.report import Report

app = typer.Typer(
    help="Audit machine unlearning: many replicas, one valid lower bound on ε.",
    add_completion=False,
    rich_markup_mode=None,
)

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, not the table.")]


@app.command()
def run(
    recipe: Annotated[str, typer.Argument(help="A ready recipe, such as digits, or a YAML file.")],
    out: Annotated[
        Path | None, typer.Option(help="The audit folder.  [default: runs/RECIPE]")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key of the recipe."),
    ] = None,
    as_json: Json = False,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Compute part I of N, counted from 0.")
    ] = "0/1",
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the hosts that JAX detects.")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join hosts at process 0's address.")
    ] = None,
    num_processes: Annotated[int | None, typer.Option(min=1, help="How many hosts join.")] = None,
    process_id: Annotated[int | None, typer.Option(min=0, help="This host, from 0.")] = None,
) -> None:
    """Run an audit, or go on with the one in the folder.

    Example: jaxaudit run digits --out runs/digits --set seed=1
    """
    from jaxaudit.recipes import load_recipe, run_recipe
    from jaxaudit.recipes.loading import parse_yaml

    settings = {}
    for override in overrides or []:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override} has no value; write --set {override}=VALUE")
        settings[key.strip()] = parse_yaml(value, f"the value of {key}")
    loaded = load_recipe(recipe, settings)
    with process.stdout_to_stderr():
        process.configure_jax()
        speaks = process.join_hosts(distributed, coordinator, num_processes, process_id)
        folder = out or Path("runs") / Path(recipe).stem
        result = run_recipe(loaded, out=folder, shard=shard, progress=speaks)
    if speaks:
        _show(result, as_json)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="An audit folder.")], as_json: Json = False
) -> None:
    """Report on a stored audit, without its data and without training.

    Example: jaxaudit report runs/digits --json
    """
    from jaxaudit.analysis import load_report

    _show(load_report(folder), as_json)


def _show(result: "Report", as_json: bool) -> None:
    typer.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)
