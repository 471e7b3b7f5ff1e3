"""Stored values, compared by content."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netrule.graph.tensors import (
    UNKNOWN,
    Array,
    Quantized,
    Tensor,
    TensorType,
    is_repetition,
    telling_bytes,
)

_CHUNK = 1 << 20


@dataclass(frozen=True, eq=False)
class Weight:
    name: str
    tensor: Tensor | None
    recipe: str = ""
    """How the init net makes a value that the file does not hold."""
    is_in_op: bool = False
    may_be_fed: bool = False

    @property
    def type(self) -> TensorType:
        return self.tensor.type if self.tensor else UNKNOWN

    @cached_property
    def content(self) -> str:
        """Equal for weights of the same type and value."""
        if not (self.tensor and self.tensor.load):
            return f"{self.type} {self.recipe}"
        data, steps = _parts(self.tensor)
        if data.dtype.kind in "OSU":
            items = [
                item.encode(errors="surrogateescape") if isinstance(item, str) else item
                for item in data.reshape(-1).tolist()
            ]
            digest = hashlib.sha256(repr(items).encode())
        else:
            digest = hashlib.sha256(telling_bytes(data))
        return f"{self.type} {steps} {digest.hexdigest()}"

    def __str__(self) -> str:
        if self.tensor is None:
            return "no stored value"
        return f"{self.type} from {self.recipe}" if self.recipe else str(self.type)


def weight_change(old: Weight, new: Weight) -> str | None:
    if old.content == new.content:
        feeding = "can now be fed" if new.may_be_fed else "can no longer be fed"
        return None if old.may_be_fed == new.may_be_fed else feeding
    if str(old) != str(new) or not (old.tensor and new.tensor):
        return f"{old} -> {new}"
    (before, old_steps), (after, new_steps) = _parts(old.tensor), _parts(new.tensor)
    if old_steps != new_steps:
        return f"scale and zero point {old_steps} -> {new_steps}"
    if is_repetition(before) and is_repetition(after):
        return f"every element {before.flat[0]!s} -> {after.flat[0]!s}"
    before, after = before.reshape(-1), after.reshape(-1)
    count, most = 0, 0.0
    for start in range(0, len(before), _CHUNK):
        a, b = before[start : start + _CHUNK], after[start : start + _CHUNK]
        differs = (a != b) & ((a == a) | (b == b))
        count += int(np.count_nonzero(differs))
        if a.dtype.kind not in "OSU":
            wide = np.complex128 if a.dtype.kind == "c" else np.float64
            with np.errstate(all="ignore"):
                most = np.abs(a[differs].astype(wide) - b[differs].astype(wide)).max(initial=most)
    if not count:
        return "only the bits of zeros or NaNs differ"
    if len(before) == 1:
        return f"{before[0]!s} -> {after[0]!s}"
    return f"{count:,} of {len(before):,} elements differ" + f", by up to {most:.3g}" * bool(most)


def _parts(tensor: Tensor) -> tuple[Array, tuple[float, int] | None]:
    assert tensor.load
    value = tensor.load()
    if isinstance(value, Quantized):
        return value.data, (value.scale, value.zero_point)
    return np.asarray(value), None
