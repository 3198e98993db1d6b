"""Picks among layouts by timing them, where the best depends on the card."""

import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jaxaudit.engine import jaxprs
from jaxaudit.engine.layout import Layout
from jaxaudit.engine.memory import is_out_of_memory
from jaxaudit.engine.program import Program

_TRIAL_SECONDS = 0.5

_log = logging.getLogger(__name__)


def fastest(
    function: jaxprs.Traced,
    layouts: Sequence[Layout],
    count: int,
    replicas: Callable[[int], Any],
    shared: Any,
) -> Layout:
    """Returns the layout that would finish `count` replicas of `function` soonest.

    `replicas(n)` gives inputs for n of them.
    """
    if len(layouts) == 1:
        return layouts[0]
    with ThreadPoolExecutor() as pool:
        programs = {layout: pool.submit(Program, function, layout) for layout in layouts}

    def seconds(layout: Layout) -> float:
        try:
            each = programs[layout].result().time(replicas(layout.size), shared, _TRIAL_SECONDS)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return math.inf
        _log.info("%s: %.3g s for each chunk of %d", layout, each, layout.chunk)
        return each * math.ceil(count / layout.chunk)

    return min(layouts, key=seconds)
