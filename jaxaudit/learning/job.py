"""What one replica's training and unlearning are given."""

from dataclasses import dataclass, field

from jaxaudit.data import Subset
from jaxaudit.learning.task import Task
from jaxaudit.learning.watch import Watch


@dataclass(frozen=True)
class Job:
    """The model is trained on `retain + forget`, and must then forget `forget`.

    `validation` is never trained on, and is None unless the pool sets it aside.
    """

    retain: Subset
    forget: Subset
    task: Task
    validation: Subset | None = None
    watch: Watch = field(default_factory=Watch)
