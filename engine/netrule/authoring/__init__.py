"""The rule author's tools: find, list, test, explain and why-not."""

from netrule.authoring.case_runs import Outcome, run_cases
from netrule.authoring.explaining import Explanation, explain
from netrule.authoring.finding import find
from netrule.authoring.found import Found
from netrule.authoring.inventory import Entry, list_rules
from netrule.authoring.verdicts import why_not

__all__ = [
    "Entry",
    "Explanation",
    "Found",
    "Outcome",
    "explain",
    "find",
    "list_rules",
    "run_cases",
    "why_not",
]
