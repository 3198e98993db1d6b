"""Unlearning methods, one family a file."""

from collections.abc import Callable

from jaxaudit.unlearning.clipping import gradient_clipping, model_clipping
from jaxaudit.unlearning.controls import CONTROLS
from jaxaudit.unlearning.gradient import ascent, finetune, interleaved
from jaxaudit.unlearning.lissa import hessian
from jaxaudit.unlearning.method import AnyMethod, Context, Method, Uncalibrated, as_method, at_steps
from jaxaudit.unlearning.rewinding import rewind

# What a recipe can name. A factory's keyword arguments are the method's settings.
BUILT_IN: dict[str, Callable[..., AnyMethod]] = {
    "finetune": finetune,
    "ascent": ascent,
    "interleaved": interleaved,
    "model_clipping": model_clipping,
    "gradient_clipping": gradient_clipping,
    "rewind": rewind,
    "hessian": hessian,
}

__all__ = [
    "BUILT_IN",
    "CONTROLS",
    "AnyMethod",
    "Context",
    "Method",
    "Uncalibrated",
    "as_method",
    "ascent",
    "at_steps",
    "finetune",
    "gradient_clipping",
    "hessian",
    "interleaved",
    "model_clipping",
    "rewind",
]
