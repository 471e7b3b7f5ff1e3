"""The facts of `schema/onnx_quirks.toml`."""

from typing import Any

from netrule.resources import schema_file

_FACTS = schema_file("onnx_quirks.toml")

RANDOM_PREFIXES: tuple[str, ...] = tuple(_FACTS["random_prefixes"])
COUNTING_OUTPUTS: list[str] = _FACTS["counting_outputs"]
EXTRA_RESULTS: dict[str, int] = _FACTS["extra_results"]
EXPERIMENTAL: list[str] = _FACTS["experimental"]
ADDED_BY_RUNTIMES: str = _FACTS["added_by_runtimes"]
EARLY_IN_ONNX_RUNTIME: list[str] = _FACTS["early_in_onnx_runtime"]
RUNTIMES_DIFFER: list[dict[str, Any]] = _FACTS["runtimes_differ"]
CHOICES: dict[str, dict[str, list[str]]] = _FACTS["choices"]
EXACT: frozenset[str] = frozenset().union(*_FACTS["exact"].values())
