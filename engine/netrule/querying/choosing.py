"""Choose the rule files of a question, and read models as those files see them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netrule.arguments import Paths, listed
from netrule.errors import Place, error, suggest
from netrule.graph.graph import Graph
from netrule.language.compiler import Compiler, builtin_compiler
from netrule.matching.rule_sets import compile_file, with_declared
from netrule.text.plurals import counted

if TYPE_CHECKING:
    from netrule.model import Model


def compiler_for(files: Paths) -> Compiler:
    """Return the compiler of rule files, or without any that of the built-in rules."""
    paths = list(map(Path, listed(files)))
    return compile_file(*paths) if paths else builtin_compiler()


def declaring(
    name: str, own: Compiler, keywords: Sequence[str], place: Place | None = None
) -> Compiler:
    """Return `own` if it declares `name` with one of `keywords`, or else the built-in compiler."""
    compilers = (own, builtin_compiler())
    for compiler in compilers:
        if compiler.keyword(name) in keywords:
            return compiler
    known = [known for compiler in compilers for known in compiler.library.names(*keywords)]
    help = suggest(name, known) or "see `netrule rules list`"
    if own is builtin_compiler() and place is None:
        help = f"if it is your own, name its file with --rules; if not, {help}"
    raise error("unknown_rules", f'there is no {" or ".join(keywords)} "{name}"', place, help)


def graph_for(model: Model, *compilers: Compiler) -> Graph:
    """Return a model's graph, read with any signatures that the rule files declare."""
    known = model.graph.signatures
    signatures = with_declared(known, compilers)
    return model.graph if signatures is known else model.files.graph(signatures)


def op_at(graph: Graph, position: int) -> int:
    """Return the op that `--op` names."""
    ops = graph.ops_in_order()
    if not 0 <= position < len(ops):
        message = f"there is no op {position}: the net has {counted(len(ops), 'op')}, from 0"
        raise error("bad_option", message, graph.path)
    return int(ops[position])
