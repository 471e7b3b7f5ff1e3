"""Run a check."""

from netrule.errors import Diagnostic, Place
from netrule.graph.tables import MODEL_SHIFT
from netrule.matching.session import Session


def run_check(session: Session, name: str) -> list[Diagnostic]:
    """Return a check's findings in the session's graphs, in the order of their subjects."""
    if not session.may_apply(name):
        return []
    check = session.compiler.check(name)
    rows = session.rows(check.query)
    shift = 0 if check.subject_type == "model" else MODEL_SHIFT
    graphs, severity = session.database.graphs, check.declaration.severity.name
    return [
        Diagnostic(
            name, row["message"], Place(graphs[row["subject"] >> shift].path), row["help"], severity
        )
        for row in (rows.to_pylist() if rows else [])
        if row["subject"] is not None
    ]
