"""Evidence to a lower bound on the unlearning ε. docs/bounds.md has the derivations."""

from jaxaudit.bounds.chance import log_p_values
from jaxaudit.bounds.choice import Bounds, Choice, candidate_rs, ceiling, choose, evaluate
from jaxaudit.bounds.clopper_pearson import against_reference, pairwise
from jaxaudit.bounds.paper import chernoff, median
from jaxaudit.bounds.rank_test import from_log_p_values
from jaxaudit.bounds.sum_test import direct

__all__ = [
    "Bounds",
    "Choice",
    "against_reference",
    "candidate_rs",
    "ceiling",
    "chernoff",
    "choose",
    "direct",
    "evaluate",
    "from_log_p_values",
    "log_p_values",
    "median",
    "pairwise",
]
