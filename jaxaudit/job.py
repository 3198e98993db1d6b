"""What one replica's training and unlearning are given."""

from dataclasses import dataclass

from jaxaudit.data import Subset
from jaxaudit.task import Task


@dataclass(frozen=True)
class Job:
    """The model is trained on `retain + forget`, and must then forget `forget`."""

    retain: Subset
    forget: Subset
    task: Task
