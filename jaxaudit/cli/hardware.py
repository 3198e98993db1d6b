"""The subcommands that ask what a machine can do."""

from jaxaudit.cli import process
from jaxaudit.cli.options import Json, Overrides, Source, load, show


def plan(recipe: Source, overrides: Overrides = None, as_json: Json = False) -> None:
    """Say what an audit would cost and could show. It downloads nothing.

    Example: jaxaudit plan cifar100 --set runs.evaluation=50
    """
    from jaxaudit.recipes import plan_recipe

    loaded = load(recipe, overrides)
    with process.stdout_to_stderr():
        process.configure_jax()
        result = plan_recipe(loaded)
    show(result, as_json)
