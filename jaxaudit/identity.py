"""What must stay the same for an audit to resume.

Code is identified by what it computes: the digest of its trace. That notices a changed closure,
global or helper, which its source text would not, and overlooks comments and renamings.
"""

from jaxaudit.data import Data
from jaxaudit.game import Game
from jaxaudit.stages import trace_methods
from jaxaudit.store import files
from jaxaudit.store.manifest import Entry, Identity, Settings, Sizes, as_stored
from jaxaudit.task import Task
from jaxaudit.unlearning import CONTROLS, Method


def identify(task: Task, data: Data, game: Game) -> Identity:
    settings = {
        "epochs": task.epochs,
        "batch_size": task.batch_size,
        "weight_decay": task.weight_decay,
        "max_norm": task.max_norm,
        "keep_best": task.keep_best,
        "init_seed": task.init_seed,
        "precision": task.precision,
    }
    code = task.settings
    if code is None:
        code = _computation(CONTROLS["none"], task, data, game)
    batches, batch_size = game.pool.shape
    return Identity(
        seed=game.seed,
        data=data.fingerprint(),
        pool=Sizes(
            batches=batches, batch_size=batch_size, retain=len(game.retain), test=len(game.test)
        ),
        split=game.fingerprint(),
        task=as_stored({**code, **settings}),
    )


def identify_method(method: Method, task: Task, data: Data, game: Game) -> Entry:
    settings = (
        _computation(method, task, data, game) if method.settings is None else method.settings
    )
    return Entry(
        settings=as_stored(settings),
        certificate=method.certificate,
        caveat=method.caveat,
        steps=method.steps,
    )


def _computation(method: Method, task: Task, data: Data, game: Game) -> Settings:
    (stages,) = trace_methods(task, {"": method}, data, game).values()
    return {"computation": files.fingerprint([stage.digest for stage in stages])}
