"""Give rules that are tried alone the dialect of the job that they belong to."""

from collections.abc import Sequence
from dataclasses import replace

from netrule.convert.dialect import ConversionDialect, converts
from netrule.graph.graph import Graph
from netrule.language.compiler import builtin_compiler
from netrule.matching.rule_sets import RuleSet
from netrule.rewrite.lowering import ExecutorDialect


def as_seen_by(graph: Graph, rule_sets: Sequence[RuleSet]) -> Graph:
    """Return the graph that rules edit, in the dialect of the job that such rules belong to."""
    if graph.format == "caffe2" and any(map(converts, rule_sets)):
        return replace(graph, dialect=ConversionDialect(graph))
    built_in = (rules for rules in rule_sets if rules.compiler is builtin_compiler())
    builds = (build for rules in built_in for rule in rules.rewrites() for build in rule.builds)
    lowers = any(b.signature and not any(b.signature.spellings.values()) for b in builds)
    return replace(graph, dialect=ExecutorDialect()) if lowers else graph
