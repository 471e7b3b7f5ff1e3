"""Find oneDNN's shared library, and declare the part of its C API that we call."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_float, c_int, c_int64, c_size_t, c_uint, c_void_p
from enum import IntEnum
from functools import cache, partial
from typing import Any

from netrule.errors import error

SETTING = "NETRULE_ONEDNN"
_PACKAGE = "onednn-cpu-gomp"
_OMP_PAUSE_SOFT = 1
_SPINS = 1500
# oneDNN keeps the code of recent primitives: 1,024 by default, which is hundreds of megabytes.
_PRIMITIVES_CACHED = 64

F32 = 3
FORMAT_ANY = 1
ENGINE_CPU = 1
STREAM_IN_ORDER = 1
SCRATCHPAD_USER = 1
FORWARD_INFERENCE = 96
QUERY_IMPLEMENTATION = 8
QUERY_ARGUMENT = 255
ISA_AVX2 = 0x7
ISA_AVX512 = 0x27
ISA_AVX512_BF16 = 0xE7


class Arg(IntEnum):
    SRC = 1
    SRC_1 = 2
    DST = 17
    WEIGHTS = 33
    BIAS = 41
    MEAN = 49
    VARIANCE = 50
    SCALE = 51
    SHIFT = 52
    SCRATCHPAD = 80
    MULTIPLE_SRC = 1024


class Algorithm(IntEnum):
    CONVOLUTION = 0x1
    DECONVOLUTION = 0xA
    RELU = 0x20
    TANH = 0x21
    ELU = 0x22
    SQUARE = 0x23
    ABS = 0x24
    LINEAR = 0x26
    HARD_SIGMOID = 0x28
    LOGISTIC = 0x29
    GELU_TANH = 0x2B
    SWISH = 0x2C
    CLIP = 0x2E
    GELU_ERF = 0x31
    ROUND = 0x32
    MISH = 0x33
    HARD_SWISH = 0x34
    POOL_MAX = 0x1FF
    POOL_MEAN_WITH_PADDING = 0x2FF
    POOL_MEAN = 0x3FF
    LRN = 0xAFF
    ADD = 0x1FFF0
    MUL = 0x1FFF1
    MAX = 0x1FFF2
    MIN = 0x1FFF3
    DIV = 0x1FFF4
    SUB = 0x1FFF5
    NEAREST = 0x2FFF0
    SOFTMAX = 0x30000


class Absent(Exception):
    """oneDNN is not in use. The message says why."""


# One letter per parameter. Every function returns a status, unless `_RESULTS` says otherwise.
_C_TYPES: dict[str, Any] = {
    "p": c_void_p,
    "i": c_int,
    "u": c_uint,
    "l": c_int64,
    "z": c_size_t,
    "f": c_float,
}
_PARAMETERS = {
    "engine_create": "piz",
    "engine_destroy": "p",
    "stream_create": "ppu",
    "stream_destroy": "p",
    "set_primitive_cache_capacity": "i",
    "get_effective_cpu_isa": "",
    "memory_desc_create_with_strides": "pipip",
    "memory_desc_create_with_tag": "pipii",
    "memory_desc_clone": "pp",
    "memory_desc_equal": "pp",
    "memory_desc_get_size": "p",
    "memory_desc_destroy": "p",
    "memory_create": "pppp",
    "memory_set_data_handle": "pp",
    "memory_destroy": "p",
    "post_ops_create": "p",
    "post_ops_append_sum": "pfii",
    "post_ops_append_eltwise": "piff",
    "post_ops_destroy": "p",
    "primitive_attr_create": "p",
    "primitive_attr_set_scratchpad_mode": "pi",
    "primitive_attr_set_post_ops": "pp",
    "primitive_attr_destroy": "p",
    "primitive_desc_query": "piip",
    "primitive_desc_query_md": "pii",
    "primitive_desc_next_impl": "p",
    "primitive_desc_destroy": "p",
    "primitive_create": "pp",
    "primitive_destroy": "p",
    "reorder_primitive_desc_create": "pppppp",
    "concat_primitive_desc_create": "pppiipp",
    "binary_primitive_desc_create": "ppipppp",
    "matmul_primitive_desc_create": "ppppppp",
    "convolution_forward_primitive_desc_create": "ppiippppppppp",
    "deconvolution_forward_primitive_desc_create": "ppiippppppppp",
    "inner_product_forward_primitive_desc_create": "ppippppp",
    "pooling_forward_primitive_desc_create": "ppiipppppppp",
    "eltwise_forward_primitive_desc_create": "ppiippffp",
    "prelu_forward_primitive_desc_create": "ppipppp",
    "softmax_forward_primitive_desc_create": "ppiippip",
    "lrn_forward_primitive_desc_create": "ppiipplfffp",
    "batch_normalization_forward_primitive_desc_create": "ppippfup",
    "layer_normalization_forward_primitive_desc_create": "ppipppfup",
    "shuffle_forward_primitive_desc_create": "ppippilp",
    "resampling_forward_primitive_desc_create": "ppiipppp",
}
_RESULTS: dict[str, Any] = {"memory_desc_get_size": c_size_t, "primitive_desc_query_md": c_void_p}


def load_library() -> ctypes.CDLL:
    """Return the library that NETRULE_ONEDNN names, or else the installed one, or raise Absent."""
    named = os.environ.get(SETTING)
    if named == "off":
        raise Absent(f"{SETTING} turns oneDNN off")
    try:
        return _open(named or _installed_path())
    except (OSError, AttributeError) as problem:
        if named:
            message = f"{SETTING} must name version 3 of oneDNN, built for OpenMP: {problem}"
            raise error("bad_option", message) from None
        raise Absent(f"oneDNN does not load ({problem})") from None


@cache
def _installed_path() -> str:
    from importlib import metadata

    try:
        files = metadata.files(_PACKAGE) or []
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name == "libdnnl.so.3":
            return str(file.locate())
    raise Absent(f"oneDNN (the package {_PACKAGE}, for Linux on x86-64) is not installed")


@contextmanager
def _brief_spinning() -> Iterator[None]:
    """Have OpenMP's threads, if it loads now, sleep soon when they wait.

    By default they spin for milliseconds. On a machine with other work, each primitive then waits
    out a time slice, and a run takes up to a hundred times as long.
    """
    is_ours = os.environ.keys().isdisjoint({"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"})
    if is_ours:
        os.environ["GOMP_SPINCOUNT"] = str(_SPINS)
    try:
        yield
    finally:
        if is_ours:
            del os.environ["GOMP_SPINCOUNT"]


@cache
def _open(path: str) -> ctypes.CDLL:
    with _brief_spinning():
        library = ctypes.CDLL(path)
    for name, parameters in _PARAMETERS.items():
        function = getattr(library, f"dnnl_{name}")
        function.argtypes = [_C_TYPES[letter] for letter in parameters]
        function.restype = _RESULTS.get(name, c_int)
    library.omp_set_num_threads.restype = None
    library.dnnl_set_primitive_cache_capacity(_PRIMITIVES_CACHED)
    # A forked child would wait forever for OpenMP threads that it did not inherit.
    os.register_at_fork(before=partial(library.omp_pause_resource_all, _OMP_PAUSE_SOFT))
    return library


def has_instructions(isa: int) -> bool:
    return bool(load_library().dnnl_get_effective_cpu_isa() & isa == isa)
