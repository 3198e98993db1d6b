import re
from pathlib import Path

import jaxaudit as ja

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_python_and_research_pages_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("python.md", "python") + blocks("research.md", "python")), names)
    assert names["report"]["none"].epsilon > 1
    assert names["trial"].tightness > 0


def test_the_frameworks_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("frameworks.md", "python")), names)
    assert names["report"]["mine"].epsilon > 1


def test_the_recipes_on_the_pages_load(tmp_path):
    (tmp_path / "my.yaml").write_text(blocks("recipes.md", "yaml")[0])
    assert list(ja.load_recipe(tmp_path / "my.yaml").methods) == ["finetune", "private"]
    (tmp_path / "own.yaml").write_text(blocks("recipes.md", "yaml")[1])
    assert ja.load_recipe(tmp_path / "own.yaml").model.settings == {"width": 64}
    (tmp_path / "minority.yaml").write_text(blocks("minority.md", "yaml")[0])
    assert [*ja.load_recipe(tmp_path / "minority.yaml").build_methods()] == [
        "gradient_ascent",
        "npo",
    ]
