"""Run a pack of checks on models in memory."""

from netrule.database.database import Database
from netrule.matching.findings import run_check
from netrule.matching.rule_sets import load_rules
from netrule.matching.session import Session


def findings(models, pack="audit", **parameters):
    rules = load_rules(pack)
    database = Database([model.graph for model in models], locked=True)
    session = Session(database, rules.compiler, parameters)
    return [f for phase in rules.phases for name in phase.rules for f in run_check(session, name)]
