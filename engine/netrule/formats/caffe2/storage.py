"""The facts of `schema/caffe2_storage.toml`."""

from netrule.resources import schema_file

_FACTS = schema_file("caffe2_storage.toml")

ROUNDING_ENGINES: tuple[str, ...] = tuple(_FACTS["rounding_engines"])
QUANTIZED_PREFIX: str = _FACTS["quantized_prefix"]
RANKING_KINDS: list[str] = _FACTS["ranking_kinds"]
FILL_SUFFIX: str = _FACTS["fill_suffix"]
GIVEN: dict[str, str] = _FACTS["given"]
RANDOM: dict[str, str] = _FACTS["random"]
