"""The rule author's tools: list, test, explain and why-not."""

from netrule.authoring.case_runs import Outcome, run_cases
from netrule.authoring.explaining import Explanation, explain
from netrule.authoring.inventory import Entry, list_rules
from netrule.authoring.verdicts import why_not

__all__ = [
    "Entry",
    "Explanation",
    "Outcome",
    "explain",
    "list_rules",
    "run_cases",
    "why_not",
]
