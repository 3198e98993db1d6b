"""The subcommands. Each imports what it needs, so that --help answers at once."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxaudit.cli import process
from jaxaudit.errors import InputError

if TYPE_CHECKING:
    from jaxaudit.recipes.loading import AnyRecipe
    from jaxaudit.report import Plan, Report

app = typer.Typer(
    help="Audit machine unlearning: many replicas, one valid lower bound on ε.",
    add_completion=False,
    rich_markup_mode=None,
)

Source = Annotated[str, typer.Argument(help="A ready recipe, such as digits, or a YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key of the recipe."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, not the table.")]


@app.command()
def run(
    recipe: Source,
    out: Annotated[
        Path | None, typer.Option(help="The audit folder.  [default: runs/RECIPE]")
    ] = None,
    overrides: Overrides = None,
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
    from jaxaudit.recipes import run_recipe

    loaded = _load(recipe, overrides)
    with process.stdout_to_stderr():
        process.configure_jax()
        speaks = process.join_hosts(distributed, coordinator, num_processes, process_id)
        folder = out or Path("runs") / Path(recipe).stem
        result = run_recipe(loaded, out=folder, shard=shard, progress=speaks)
    if speaks:
        _show(result, as_json)


@app.command()
def plan(recipe: Source, overrides: Overrides = None, as_json: Json = False) -> None:
    """Say what an audit would cost and could show, without training or downloading.

    Example: jaxaudit plan cifar100 --set runs.evaluation=50
    """
    from jaxaudit.recipes import plan_recipe

    loaded = _load(recipe, overrides)
    with process.stdout_to_stderr():
        process.configure_jax()
        result = plan_recipe(loaded)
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


def _load(recipe: str, overrides: list[str] | None) -> "AnyRecipe":
    from jaxaudit.recipes.loading import load_recipe, parse_yaml

    settings = {}
    for override in overrides or []:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"--set {override} has no value; write --set {override}=VALUE")
        settings[key.strip()] = parse_yaml(value, f"the value of {key}")
    return load_recipe(recipe, settings)


def _show(result: "Report | Plan", as_json: bool) -> None:
    typer.echo(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)
