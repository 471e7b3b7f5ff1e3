"""The rule author's tools: find, list, test, explain and why-not."""

from netrule.authoring.case_runs import Outcome, run_cases
from netrule.authoring.finding import Found, find

__all__ = ["Found", "Outcome", "find", "run_cases"]
