"""The two bfloat16 instructions in plain ones, so that any processor can test the rest."""

from netrule.runtime.native.code import Code
from netrule.runtime.onednn import library


def imitate_bf16(monkeypatch):
    isa = library.ISA_AVX512_BF16
    monkeypatch.setattr(library.load_library(), "dnnl_get_effective_cpu_isa", lambda: isa)
    monkeypatch.setattr(Code, "to_bf16", _rounded)
    monkeypatch.setattr(Code, "add_bf16_products", _add_products)


def _bits(c, vector):
    return c.cast("bitcast", vector, f"<{c.lanes} x i32>")


def _with(c, operator, bits, number):
    return c.emit(bits.type, f"{operator} {bits}, splat (i32 {number})")


def _rounded(c, vector):
    bits = _bits(c, vector)
    is_odd = _with(c, "and", _with(c, "lshr", bits, 16), 1)
    high = _with(c, "lshr", _with(c, "add", bits + is_odd, 0x7FFF), 16)
    return c.cast("trunc", high, f"<{c.lanes} x i16>")


def _add_products(c, total, left, right):
    for operator, number in (("shl", 16), ("and", -(1 << 16))):
        a, b = (_with(c, operator, _bits(c, pairs), number) for pairs in (left, right))
        total += c.cast("bitcast", a, total.type) * c.cast("bitcast", b, total.type)
    return total
