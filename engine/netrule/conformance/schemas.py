"""What each format's own library demands of an op, from the data files in `schema/`."""

from collections.abc import Sequence
from typing import Any

from netrule.conformance.misfit import Schema
from netrule.resources import schema_file


def facts(format: str) -> Any:
    return schema_file(f"{format}_schemas.json")


def caffe2_schema(type: str) -> Schema | None:
    schema: Schema | None = facts("caffe2")["ops"].get(type)
    return schema


def onnx_versions(domain: str, type: str) -> Sequence[Schema]:
    """Return a type's schemas, oldest first."""
    versions: Sequence[Schema] = facts("onnx")["ops"].get(f"{domain}:{type}", ())
    return versions


def onnx_range(domain: str, type: str) -> tuple[int | None, int | None]:
    """Return the first and the last opset that have a type. Either may not exist.

    >>> onnx_range("", "Gelu"), onnx_range("", "Upsample"), onnx_range("", "Nothing")
    ((20, None), (1, 9), (None, None))
    """
    versions = onnx_versions(domain, type)
    first = next((v["since"] for v in versions if "deprecated" not in v), None)
    return first, versions[-1]["since"] - 1 if versions and "deprecated" in versions[-1] else None
