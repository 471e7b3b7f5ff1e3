"""The facts of `schema/caffe2_storage.toml`."""

import tomllib

from netrule.resources import SCHEMA

_FACTS = tomllib.loads((SCHEMA / "caffe2_storage.toml").read_text("utf-8"))

ROUNDING_ENGINES: tuple[str, ...] = tuple(_FACTS["rounding_engines"])
QUANTIZED_PREFIX: str = _FACTS["quantized_prefix"]
RANKING_KINDS: list[str] = _FACTS["ranking_kinds"]
FILL_SUFFIX: str = _FACTS["fill_suffix"]
GIVEN: dict[str, str] = _FACTS["given"]
RANDOM: dict[str, str] = _FACTS["random"]
