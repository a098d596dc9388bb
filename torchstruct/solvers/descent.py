"""Block coordinate descent, with proximal Newton steps around it."""

from torchstruct.solvers.problem import Problem
from torchstruct.solvers.working_sets import Plan


def descent_plan(problem: Problem, has_exact_engine: bool) -> Plan | None:
    """The plan for a smooth loss, or None where another engine is better."""
    return None
