"""What one replica learns, and `fit`, the one training loop. It knows nothing of audits.

The names listed here are the helpers that the built-in methods are written with.
"""

from jaxaudit.learning import measures
from jaxaudit.learning.adapters import unwrapped
from jaxaudit.learning.frozen import Frozen
from jaxaudit.learning.objective import augmented, forward, gradient_function, in_evaluation_mode
from jaxaudit.learning.per_example import clipped_sum
from jaxaudit.learning.training import steps_per_epoch
from jaxaudit.learning.validation import is_deterministic
from jaxaudit.learning.weights import add_noise, clip, project

__all__ = [
    "Frozen",
    "add_noise",
    "augmented",
    "clip",
    "clipped_sum",
    "forward",
    "gradient_function",
    "in_evaluation_mode",
    "is_deterministic",
    "measures",
    "project",
    "steps_per_epoch",
    "unwrapped",
]
