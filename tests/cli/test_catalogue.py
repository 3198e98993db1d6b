import json
import re
import shlex

import pytest
import typer

import jaxaudit as ja
from jaxaudit import convex
from jaxaudit.cli.commands import app
from jaxaudit.recipes import ready_names
from jaxaudit.recipes.imports import importing_from
from jaxaudit.unlearning import BUILT_IN

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_each_subcommand_shows_an_example_that_it_accepts(jaxaudit, name):
    status, out, _ = jaxaudit(name, "--help")
    example = re.search(r"Example: jaxaudit ([^>]*?)\s+(>|Arguments:|Options:)", out)[1]
    first, *arguments = shlex.split(re.sub(r"-\n +", "-", example))
    assert (status, first) == (0, name)
    COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("kind", "names"), [("recipes", ready_names()), ("methods", [*BUILT_IN, *convex.BUILT_IN])]
)
def test_all_are_listed_with_a_sentence(jaxaudit, kind, names):
    rows = [line.split(maxsplit=1) for line in jaxaudit(kind)[1].splitlines()]
    assert [name for name, _ in rows] == names
    assert all(10 < len(about) < 110 and "{" not in about for _, about in rows)
    assert json.loads(jaxaudit(kind, "--json")[1]) == {kind: dict(rows)}
    status, _, err = jaxaudit(kind, "absent")
    assert (status, names[0] in err) == (2, True)


@pytest.mark.parametrize("name", ready_names())
def test_a_printed_recipe_is_the_ready_one(jaxaudit, tmp_path, name):
    (tmp_path / "mine.yaml").write_text(jaxaudit("recipes", name)[1])
    changes = {"data.path": "records.jsonl"} if "minority" in name else {}
    mine, ready = (ja.load_recipe(source, changes).model_dump() for source in ("mine.yaml", name))
    assert mine == ready


@pytest.mark.parametrize("name", [*BUILT_IN, *convex.BUILT_IN])
def test_a_printed_method_stands_alone(jaxaudit, name):
    names = {"__name__": __name__}
    exec(jaxaudit("methods", name)[1], names)
    assert callable(names[name])


def test_a_printed_method_runs_and_an_edit_of_it_is_noticed(jaxaudit, recipe, tmp_path):
    code = jaxaudit("methods", "finetune")[1]
    (tmp_path / "mine.py").write_text(code)
    methods = 'methods={finetune: {epochs: 2}, mine: {kind: "mine:finetune", epochs: 2}}'
    status, out, _ = jaxaudit("run", recipe, "--set", methods, "--json")
    ours, mine = json.loads(out)["results"]
    assert (status, mine["utility"]) == (0, ours["utility"])

    (tmp_path / "mine.py").write_text(code.replace('"epochs": epochs', '"epochs": 2 * epochs', 1))
    status, _, err = jaxaudit("run", recipe, "--set", methods)
    assert (status, "holds another method 'mine'" in err) == (2, True)


def test_a_printed_method_gets_the_recipes_budget(jaxaudit, tmp_path):
    code = jaxaudit("methods", "npo")[1]
    code = code.replace("from collections", "from __future__ import annotations\nfrom collections")
    (tmp_path / "mine.py").write_text(code)
    methods = {
        "npo": {"budget": {"units": 3}},
        "mine": {"kind": "mine:npo", "budget": {"units": 3}},
    }
    recipe = ja.load_recipe("minority-small", {"data.path": "records.jsonl", "methods": methods})
    with importing_from(tmp_path):
        ours, mine = recipe.build_methods().values()
    assert mine.settings == ours.settings
    assert mine.settings["budget"]["ratio"] == 1.1
