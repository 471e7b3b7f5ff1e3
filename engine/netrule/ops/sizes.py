"""Check inputs against patterns of named sizes, for ops whose inputs have fixed ranks."""

from netrule.graph.tensors import Dim, TensorType
from netrule.ops.dims import element_count
from netrule.ops.registry import Known, OpError


class Sizes(dict[str, Dim]):
    """What the inputs checked so far say about each named size. An unknown one is None.

    >>> sizes = Sizes()
    >>> sizes.check("rois", Known("float32", ("N", 5)), "regions", (4, 5))
    >>> sizes["regions"], sizes["classes"]
    ('N', None)
    """

    def __missing__(self, name: str) -> Dim:
        return None

    def check(
        self,
        slot: str,
        x: Known,
        *pattern: str | int | tuple[int, ...] | None,
        dtype: str = "float32",
    ) -> None:
        """Each axis is a name, a size, a choice of sizes, or None for any."""
        check_dtype(slot, x, dtype)
        if x.shape is None:
            return
        wanted = [self._wanted(axis) for axis in pattern]
        if len(x.shape) != len(pattern) or any(
            sizes and isinstance(dim, int) and dim not in sizes
            for dim, sizes in zip(x.shape, wanted, strict=True)
        ):
            axes = (
                " or ".join(map(str, s)) or a or "?" for s, a in zip(wanted, pattern, strict=True)
            )
            expected = ", ".join(map(str, axes))
            raise OpError(f"its input {slot} must have the shape [{expected}], and is {_type(x)}")
        for axis, dim in zip(pattern, x.shape, strict=True):
            if isinstance(axis, str) and (self[axis] is None or isinstance(dim, int)):
                self[axis] = dim

    def times(self, name: str, factor: Dim) -> int | None:
        size = self[name]
        return size * factor if isinstance(size, int) and isinstance(factor, int) else None

    def _wanted(self, axis: str | int | tuple[int, ...] | None) -> tuple[int, ...]:
        size = self[axis] if isinstance(axis, str) else axis
        return (size,) if isinstance(size, int) else size if isinstance(size, tuple) else ()


def check_dtype(slot: str, x: Known, *dtypes: str) -> None:
    if x.dtype is not None and x.dtype not in dtypes:
        raise OpError(f"its input {slot} must be {' or '.join(dtypes)}, and is {_type(x)}")


def flat(x: Known) -> Known:
    """Return `x` as a vector, for inputs of which only the number of elements matters."""
    return Known(x.dtype, (element_count(x),))


def floats(*shape: Dim) -> TensorType:
    return TensorType("float32", shape)


def _type(x: Known) -> TensorType:
    return TensorType(x.dtype, x.shape)
