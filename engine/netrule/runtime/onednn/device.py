"""oneDNN's objects, each freed with its Python owner."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_void_p
from functools import partial
from typing import Any, NamedTuple

from netrule.runtime.onednn import library
from netrule.runtime.onednn.layout import Layout, Shape
from netrule.runtime.onednn.library import Algorithm

_MAX_RANK = 12
_Dims = c_int64 * _MAX_RANK
_OUT_OF_MEMORY = 1


class Declined(Exception):
    """oneDNN will not run this op. The message is the reason that the plan shows."""


class Eltwise(NamedTuple):
    """One of oneDNN's elementwise functions, with its two parameters."""

    algorithm: Algorithm
    alpha: float = 0.0
    beta: float = 0.0


class Handle:
    """Owns a C object, and keeps alive the objects that it refers to."""

    def __init__(self, pointer: c_void_p, destroy: Callable[..., int], needs: object) -> None:
        self._as_parameter_, self._destroy, self._needs = pointer, destroy, needs
        self.address = pointer.value

    def __del__(self) -> None:
        self._destroy(self._as_parameter_)


class _Argument(ctypes.Structure):
    _fields_ = (("arg", c_int), ("memory", c_void_p))


def dims(sizes: Sequence[int]) -> Any:
    return _Dims(*sizes)


def handles(objects: Sequence[Handle]) -> Any:
    return (c_void_p * len(objects))(*(handle.address for handle in objects))


class Device:
    """An engine and a stream. Leaving `with device:` restores the caller's thread count."""

    def __init__(
        self, threads: int | None, uses_bf16: bool = False, is_hasty: bool = False
    ) -> None:
        self.library = library.load_library()
        self.threads = threads or self.library.omp_get_max_threads()
        self.has_avx2 = library.has_instructions(library.ISA_AVX2)
        self.has_bf16 = library.has_instructions(library.ISA_AVX512_BF16)
        self.uses_bf16 = uses_bf16
        self.is_hasty = is_hasty
        """Whether plans should be quick to make, rather than quick to run."""
        self.shapes_vary = False
        """Whether plans are being dropped for others, so that what they leave behind adds up."""
        self._execute = self.library["dnnl_primitive_execute"]
        self._engine = self._create("engine", "engine_create", library.ENGINE_CPU, 0)
        self._stream = self._create(
            "stream", "stream_create", self._engine, library.STREAM_IN_ORDER
        )

    def __enter__(self) -> None:
        self._callers_threads = self.library.omp_get_max_threads()

    def __exit__(self, *exception: object) -> None:
        self.library.omp_set_num_threads(self._callers_threads)

    def describe(self, layout: Layout) -> Handle:
        """Return the memory descriptor of a layout."""
        shape, strides = layout
        arguments = len(shape), dims(shape), library.F32, dims(strides)
        return self._create("memory_desc", "memory_desc_create_with_strides", *arguments)

    def any_layout(self, shape: Shape) -> Handle:
        """Return a memory descriptor that leaves the layout to the primitive."""
        arguments = len(shape), dims(shape), library.F32, library.FORMAT_ANY
        return self._create("memory_desc", "memory_desc_create_with_tag", *arguments)

    def nbytes(self, descriptor: Handle) -> int:
        return int(self.library.dnnl_memory_desc_get_size(descriptor))

    def same_layout(self, first: Handle, second: Handle) -> bool:
        return bool(self.library.dnnl_memory_desc_equal(first, second))

    def memory(self, descriptor: Handle, address: int | None = None) -> Handle:
        """Return a memory object over bytes that the caller owns."""
        return self._create("memory", "memory_create", descriptor, self._engine, address)

    def design(
        self,
        primitive: str,
        *arguments: Any,
        add: bool = False,
        then: Eltwise | list[Eltwise] | None = None,
    ) -> Handle:
        """Return a primitive descriptor, or raise Declined.

        With `add`, the result is added to what the destination holds. `then` is applied last.
        """
        function = f"{primitive}_primitive_desc_create"
        attributes = self._attributes(add, [then] if isinstance(then, Eltwise) else then or [])
        create = partial(
            self._create, "primitive_desc", function, self._engine, *arguments, attributes
        )
        design = create()
        if self.shapes_vary and self.implementation(design).startswith("brg"):
            # oneDNN 3.2 never frees a brgemm kernel, and each new shape brings new ones.
            other = create()
            while self.library.dnnl_primitive_desc_next_impl(other) == 0:
                if not self.implementation(other).startswith(("brg", "ref")):
                    return other
        return design

    def design_reorder(self, source: Handle, target: Handle) -> Handle:
        arguments = source, self._engine, target, self._engine, self._attributes(False, [])
        return self._create("primitive_desc", "reorder_primitive_desc_create", *arguments)

    def implementation(self, design: Handle) -> str:
        name = c_char_p()
        self._call("primitive_desc_query", design, library.QUERY_IMPLEMENTATION, 0, byref(name))
        return (name.value or b"").decode()

    def wanted(self, design: Handle, arg: int) -> Handle:
        """Return the memory descriptor that a primitive wants for one of its arguments."""
        borrowed = self.library.dnnl_primitive_desc_query_md(design, library.QUERY_ARGUMENT, arg)
        return self._create("memory_desc", "memory_desc_clone", borrowed)

    def call(self, design: Handle, memories: Mapping[int, Handle]) -> Callable[[], int]:
        """Return a function that runs the primitive on `memories`, and returns its status."""
        primitive = self._create("primitive", "primitive_create", design)
        pairs = [_Argument(arg, memory.address) for arg, memory in memories.items()]
        arguments = (_Argument * len(pairs))(*pairs)
        # Bare pointers halve the cost of a call; their owners must then be kept alive by hand.
        pointers = primitive._as_parameter_, self._stream._as_parameter_
        run = partial(self._execute, *pointers, len(pairs), arguments)
        vars(run)["owners"] = primitive, self._stream, memories
        return run

    def _attributes(self, add: bool, then: list[Eltwise]) -> Handle:
        attributes = self._create("primitive_attr", "primitive_attr_create")
        # The library's own scratch memory would tie a primitive to the thread that built it.
        self._call("primitive_attr_set_scratchpad_mode", attributes, library.SCRATCHPAD_USER)
        if add or then:
            post_ops = self._create("post_ops", "post_ops_create")
            if add:
                self._call("post_ops_append_sum", post_ops, 1.0, 0, 0)
            for function in then:
                self._call("post_ops_append_eltwise", post_ops, *function)
            self._call("primitive_attr_set_post_ops", attributes, post_ops)
        return attributes

    def _create(self, kind: str, function: str, *arguments: Any) -> Handle:
        pointer = c_void_p()
        self._call(function, byref(pointer), *arguments)
        needs = [argument for argument in arguments if isinstance(argument, Handle)]
        return Handle(pointer, getattr(self.library, f"dnnl_{kind}_destroy"), needs)

    def _call(self, function: str, *arguments: Any) -> None:
        status = getattr(self.library, f"dnnl_{function}")(*arguments)
        if status == _OUT_OF_MEMORY:
            raise MemoryError(f"oneDNN ran out of memory in dnnl_{function}")
        if status:
            raise Declined("oneDNN has no implementation for these shapes and arguments")
