"""Chooses one candidate per variable at the least total cost. Nothing here knows ONNX.

The problem is MAP inference in a factor graph, also called a weighted constraint problem. Variable elimination solves
the narrow parts exactly, and HiGHS gets what is too wide for it.
"""

from layoutopt.solver.problem import FORBIDDEN, Problem, Shared, Use
from layoutopt.solver.solve import Effort, Solution, solve

__all__ = ["FORBIDDEN", "Effort", "Problem", "Shared", "Solution", "Use", "solve"]
