"""Arguments and options that several subcommands take."""

from pathlib import Path
from typing import Annotated

import typer

Source = Annotated[str, typer.Argument(help="A ready recipe, such as digits, or a YAML file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key of the recipe."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, not the table.")]
Out = Annotated[Path | None, typer.Option("--out", help="The folder.  [default: runs/RECIPE]")]
Part = Annotated[str, typer.Option(metavar="I/N", help="Compute part I of N, counted from 0.")]
Detect = Annotated[bool, typer.Option("--distributed", help="Join the hosts that JAX detects.")]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Join hosts at process 0's address.")
]
Hosts = Annotated[int | None, typer.Option(min=1, help="How many hosts join.")]
Host = Annotated[int | None, typer.Option(min=0, help="This host, from 0.")]
Epsilon = Annotated[
    float | None,
    typer.Option(
        "--claim", metavar="EPS", help="Test this ε. The exit status is 1 if it is refuted."
    ),
]
Delta = Annotated[float | None, typer.Option("--delta", help="The δ of the bounds and the claim.")]
OneSided = Annotated[
    bool, typer.Option("--one-sided", help="The claim is only that P ≤ e^ε·Q + δ, not the reverse.")
]
