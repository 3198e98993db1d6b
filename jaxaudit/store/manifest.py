"""What an audit folder says of itself, and whether a new request may go on with it."""

import importlib.metadata
import json
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args

import pydantic

import jaxaudit
from jaxaudit.certificate import Certificate
from jaxaudit.claims import Claim
from jaxaudit.errors import InputError, first_line
from jaxaudit.names import CONTROL_NAMES
from jaxaudit.runs import Run, Runs, Setting
from jaxaudit.utility import Utility

FORMAT = 1
NAME = "manifest.json"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy")
_ADVICE = {
    "minority": "read it with `jaxaudit report` or jaxaudit.minority.load_report",
    "pools": "read it with `jaxaudit report`, give the folder of one pool inside it",
    **dict.fromkeys(("replicas", "convex", "program", "file"), "read it with `jaxaudit report`"),
}

Settings = dict[str, pydantic.JsonValue]


def library_versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"jaxaudit": jaxaudit.__version__, "python": platform.python_version(), **versions}


def as_stored(settings: Mapping[str, Any]) -> Settings:
    """What `settings` will be once read back, where a tuple is a list."""
    try:
        return json.loads(json.dumps(dict(settings), allow_nan=False, default=lambda a: a.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"the settings {settings} cannot be stored; use finite numbers, text, lists and dicts"
        ) from error


class Sizes(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The forget batches, and the examples in each part of the data."""

    batches: int
    batch_size: int
    retain: int
    test: int


class Identity(pydantic.BaseModel, frozen=True, extra="forbid"):
    """All that every method's scores depend on. It never changes once stored."""

    seed: int | None  # None where the secrets came from a file.
    data: str  # A fingerprint of the arrays.
    pool: Sizes
    split: str  # A fingerprint of the rows in each part.
    task: Settings


class Entry(pydantic.BaseModel, frozen=True, extra="forbid"):
    """One method."""

    settings: Settings
    certificate: Certificate | None = None
    caveat: str | None = None
    steps: tuple[int, ...] = ()
    diagnostics: dict[str, float] = {}  # Those that are the same in every run.

    def identity(self) -> Settings:
        """What may not change once runs are stored."""
        claims = self.model_dump(mode="json", include={"certificate", "steps"})
        return {**self.settings, **{f"the method's {key}": claims[key] for key in claims}}


class Look(pydantic.BaseModel, frozen=True, extra="forbid"):
    """A report that was made, and the methods in it."""

    setting: Setting
    methods: tuple[str, ...]


class Stored(pydantic.BaseModel, frozen=True, extra="forbid"):
    """What every protocol's manifest has."""

    format: int = FORMAT
    identity: Identity
    methods: dict[str, Entry]
    confidence: float = 0.95
    recipe: Settings | None = None
    versions: list[dict[str, str]]  # Every set of libraries that opened the folder to write.

    def runs_of(self, method: str) -> list[Run]:
        """The runs that a report on `method` needs."""
        raise NotImplementedError

    def after(self, stored: Self) -> Self:
        """This request, with what it must keep of the protocol's own part of `stored`."""
        raise NotImplementedError

    @property
    def binds_before_runs(self) -> bool:
        """Whether a method's entry is fixed even while none of its runs is stored."""
        return True

    def provenance(self) -> Settings:
        """What was audited, and with which libraries."""
        methods: Any = {name: entry.settings for name, entry in self.methods.items()}
        recipe = self.recipe or {"task": self.identity.task, "methods": methods}
        return as_stored({"recipe": recipe, "versions": self.versions})

    def changed(self, **changes: Any) -> Self:
        if unknown := changes.keys() - type(self).model_fields.keys():  # A copy checks nothing.
            raise TypeError(f"a manifest has no {min(unknown)}")
        return self.model_copy(update=changes)


class Manifest(Stored, frozen=True, extra="forbid"):
    """Of an audit of ε."""

    # Who made the scores: the engine, the convex audit, a user's function, or a user's file.
    protocol: Literal["replicas", "convex", "program", "file"] = "replicas"
    runs: Runs
    pool: str | None = None  # Its kind.
    utility: Utility | None = None
    delta: float = 0.0
    attack: str = "auto"
    claim: Claim | None = None
    may_grow: bool = True  # Only a file of scores can be known not to.
    stops_early: bool = False
    stopped_at: int | None = None  # The evaluation runs that refuted the claim.
    looks: list[Look] = []

    @property
    def made(self) -> Runs:
        """The runs that every reported method has."""
        return Runs(self.runs.calibration, self.stopped_at or self.runs.evaluation)

    @property
    def setting(self) -> Setting:
        return Setting(self.runs, self.attack)

    @property
    def shared_confidence(self) -> float:
        """Each method's, for a statement on all of them. The controls stand apart."""
        tried = [method for method in self.methods if method not in CONTROL_NAMES]
        return 1 - (1 - self.confidence) / len(tried or self.methods)

    @property
    def binds_before_runs(self) -> bool:
        # A user's function that failed in its first run may be mended, and keep its name.
        return self.protocol != "program"

    def settings_of(self, method: str) -> list[Setting]:
        """Each way in which `method` has been read, in order, up to the present one."""
        earlier = [look.setting for look in self.looks if method in look.methods]
        return [*dict.fromkeys([*earlier, self.setting])]

    def runs_of(self, method: str) -> list[Run]:
        return self.runs.all()

    def after(self, stored: Self) -> Self:
        return self.changed(looks=stored.looks)


Kind = TypeVar("Kind", bound=pydantic.BaseModel)
Own = TypeVar("Own", bound=Stored)


def protocol_of(folder: Path) -> str:
    path = folder / NAME
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] == FORMAT:
            return stored["protocol"]
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(
            f"{folder} has no {NAME}; give a folder that an audit wrote, or finish that audit"
        ) from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(path, error) from error
    raise InputError(
        f"{path} has format {stored['format']!r} and this jaxaudit reads {FORMAT}; upgrade jaxaudit"
    )


def read(folder: Path, kind: type[Kind]) -> Kind:
    if (protocol := protocol_of(folder)) not in get_args(kind.model_fields["protocol"].annotation):
        advice = _ADVICE.get(str(protocol), "upgrade jaxaudit")
        raise InputError(
            f"{folder} holds another kind of audit ({protocol!r}); {advice}, or use another folder"
        )
    try:
        return kind.model_validate(json.loads((folder / NAME).read_bytes()))
    except ValueError as error:
        raise _damaged(folder / NAME, error) from error


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is damaged or not an audit's ({first_line(error)}); "
        "restore it from a copy or use another folder"
    )


def merge(stored: Own, request: Own, where: Path) -> Own:
    """The manifest after `request`, which may add runs and methods and change nothing stored."""
    changes = _differences(stored.identity.model_dump(), request.identity.model_dump())
    # The split follows from the rest, so it is worth naming only where nothing else differs.
    changes = [change for change in changes if not change.startswith("split ")] or changes
    if changes:
        raise InputError(
            f"{where} holds another audit: {', '.join(changes)}; "
            "undo the change or use another folder"
        )
    for name, entry in request.methods.items():
        if changes := _differences(stored.methods.get(name, entry).identity(), entry.identity()):
            raise InputError(
                f"{where} holds another method {name!r}: {', '.join(changes)}; "
                "undo the change, give the method a new name or use another folder"
            )
    new_versions = [entry for entry in request.versions if entry not in stored.versions]
    return request.after(stored).changed(
        methods=stored.methods | request.methods,
        versions=stored.versions + new_versions,
    )


def _differences(stored: Any, asked: Any, key: str = "") -> list[str]:
    if isinstance(stored, dict) and isinstance(asked, dict):
        return [
            change
            for name in stored | asked
            for change in _differences(stored.get(name), asked.get(name), f"{key}.{name}")
        ]
    if stored == asked:
        return []
    if key.endswith(".code"):
        return ["its code or a value that it uses differs (pass same_code=True if no result can)"]
    if key.endswith(".computation"):
        return [f"{key[1:]} differs (its code, a value that it uses, or the version of JAX)"]
    return [f"{key[1:]} was {stored!r} and is now {asked!r}"]
