"""Lets the user's own runtime judge: what models cost there, and which result is best. See docs/measuring.md."""

from layoutopt.search.contest import hold_contest
from layoutopt.search.effort import Effort
from layoutopt.search.survey import Subject, survey

__all__ = ["Effort", "Subject", "hold_contest", "survey"]
