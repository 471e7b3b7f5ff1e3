"""Compare two models."""

# Notebooks evaluate public signatures, and some of their types are not imported at run time.
from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from netrule.arguments import PathLike
from netrule.comparing.changes import find_changes
from netrule.comparing.headers import header_changes
from netrule.comparing.keys import Keys
from netrule.comparing.nodes import Nodes
from netrule.comparing.pairing import pair_nodes
from netrule.comparing.result import Difference, Renaming
from netrule.errors import error
from netrule.model import Model, load

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def diff(
    a: Model | PathLike,
    b: Model | PathLike,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    run: bool = True,
) -> Difference:
    """Return what changed from `a` to `b`. Both run on `inputs`, and seeded values for the rest."""
    if inputs and not run:
        raise error("bad_option", "--inputs is for the run that --no-run leaves out")
    before, after = ((given if isinstance(given, Model) else load(given)).graph for given in (a, b))
    old, new = (Nodes(graph, before.format == after.format) for graph in (before, after))
    pairs = pair_nodes(*(Keys(n.nodes, [net.argument for net in n.graph.nets]) for n in (old, new)))
    ends = dict.fromkeys(
        Renaming(node.role, node.ref.name, new.nodes[pairs[index]].ref.name)
        for index, node in enumerate(old.nodes)
        if node.role in ("input", "output") and index in pairs
    )
    changes = [*header_changes(before, after), *find_changes(old, new, pairs)]
    outputs = None
    if run:
        from netrule.comparing.running import compare_outputs

        fed, fetched = ([end[1:] for end in ends if end.subject == s] for s in ("input", "output"))
        outputs = compare_outputs(before, after, dict(fed), fetched, inputs or {})
    return Difference(changes, [end for end in ends if end.before != end.after], outputs)
