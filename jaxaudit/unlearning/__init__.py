"""Unlearning methods, one family a file."""

from collections.abc import Callable

from jaxaudit.unlearning.controls import CONTROLS
from jaxaudit.unlearning.gradient import ascent, finetune, interleaved
from jaxaudit.unlearning.method import Method, as_method

# What a recipe can name. A factory's keyword arguments are the method's settings.
BUILT_IN: dict[str, Callable[..., Method]] = {
    factory.__name__: factory for factory in (finetune, ascent, interleaved)
}

__all__ = ["BUILT_IN", "CONTROLS", "Method", "as_method", "ascent", "finetune", "interleaved"]
