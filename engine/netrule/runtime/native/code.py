"""Write a function in LLVM's language with Python's operators, `for` and `with`.

A value is a 64-bit integer, which may be an address, a truth value, or a vector of floats.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from netrule.runtime.native.processor import Processor

WORD = 8
INT = "i64"


@dataclass(frozen=True)
class Value:
    code: Code
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _apply(self, on_ints: str, on_floats: str, other: Operand, type: str = "") -> Value:
        operator = on_floats if "float" in self.type else on_ints
        right = self.code.value(other, self.type)
        return self.code.emit(type or self.type, f"{operator} {self}, {right.name}")

    def __add__(self, other: Operand) -> Value:
        return self._apply("add", "fadd contract", other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("sub", "fsub contract", other)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("mul", "fmul contract", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("udiv", "fdiv", other)

    __floordiv__ = __truediv__

    def __mod__(self, other: Operand) -> Value:
        return self._apply("urem", "", other)

    def __and__(self, other: Value) -> Value:
        return self._apply("and", "", other)

    def __lt__(self, other: Operand) -> Value:
        return self._apply("icmp slt", "fcmp olt", other, self._truth)

    def __gt__(self, other: Operand) -> Value:
        return self._apply("icmp sgt", "fcmp ogt", other, self._truth)

    def is_index_of(self, size: Value) -> Value:
        return self._apply("icmp ult", "", size, "i1")

    def choose(self, then: Value, otherwise: Operand) -> Value:
        other = self.code.value(otherwise, then.type)
        return self.code.emit(then.type, f"select {self}, {then}, {other}")

    def at_least(self, limit: Operand) -> Value:
        """NaN stays NaN, here and in `at_most`."""
        return (self < limit).choose(self.code.value(limit, self.type), self)

    def at_most(self, limit: Operand) -> Value:
        return (self > limit).choose(self.code.value(limit, self.type), self)

    @property
    def lanes(self) -> int:
        return int(self.type[1:].split()[0])

    @property
    def _truth(self) -> str:
        return f"<{self.lanes} x i1>" if self.type.startswith("<") else "i1"


Operand = Value | float


class Mask(NamedTuple):
    """The first lanes of a vector."""

    size: Value
    lanes: Value


class Variable:
    """A value that loops and branches may change."""

    def __init__(self, first: Value) -> None:
        self._code, self._type = first.code, first.type
        with self._code.at_entry():
            self._slot = self._code.emit("ptr", f"alloca {first.type}")
        self.value = first

    @property
    def value(self) -> Value:
        return self._code.emit(self._type, f"load {self._type}, {self._slot}")

    @value.setter
    def value(self, new: Value) -> None:
        self._code.do(f"store {new}, {self._slot}")


class Fields:
    """The words of a kernel's record, after its own address. Naming a field gives it a place."""

    def __init__(self, code: Code, record: Value) -> None:
        self._code, self._record = code, record

    def __getattr__(self, name: str) -> Value:
        fields = self._code.fields
        if name not in fields:
            with self._code.at_entry():
                fields[name] = self._code.word(self._record, len(fields) + 1)
        return fields[name]


class Code:
    """One function, whose first parameter is the address of its record."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.lanes, self.vector_bytes = processor.lanes, processor.vector_bytes
        self._vector = f"<{self.lanes} x float>"
        self.fields: dict[str, Value] = {}
        self._numbers = count()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._parameters = [Value(self, INT, "%record")]
        self.record = Fields(self, self._parameters[0])

    def text(self, name: str) -> str:
        head = f"define void @{name}({', '.join(map(str, self._parameters))}) nounwind {{"
        body = *self._entry, *self._lines, "ret void", "}"
        return "\n".join([head, *body, *self._declarations.values()])

    def parameters(self, number: int) -> list[Value]:
        self._parameters += [Value(self, INT, f"%p{index}") for index in range(number)]
        return self._parameters[1:]

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: str, instruction: str) -> Value:
        result = Value(self, type, f"%v{next(self._numbers)}")
        self.do(f"{result.name} = {instruction}")
        return result

    def value(self, operand: Operand, type: str = INT) -> Value:
        if isinstance(operand, Value):
            return operand
        if "float" not in type:
            return Value(self, type, str(operand))
        (rounded,) = struct.unpack("f", struct.pack("f", operand))
        return Value(self, type, f"splat (float 0x{struct.pack('>d', rounded).hex()})")

    def vector(self, number: float) -> Value:
        return self.value(number, self._vector)

    def intrinsic(self, type: str, name: str, *arguments: Value) -> Value:
        types = ", ".join(argument.type for argument in arguments)
        self._declarations[name] = f"declare {type} @llvm.{name}({types})"
        return self._call(type, f"@llvm.{name}", arguments)

    def call_c(self, type: str, function: Value, *arguments: Value) -> Value:
        return self._call(type, self._pointer(function).name, arguments)

    def call(self, record: Value, *arguments: Operand) -> None:
        """Call the kernel whose record is at that address."""
        self.call_c("void", self.word(record), record, *map(self.value, arguments))

    def cast(self, how: str, value: Value, type: str) -> Value:
        return self.emit(type, f"{how} {value} to {type}")

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = f"if{next(self._numbers)}"
        self.do(f"br {condition}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.do(f"br label %{label}.end\n{label}.end:")

    def either(self, condition: Value) -> Iterator[bool]:
        """Yield False and True: the body of the Python loop becomes the two branches."""
        label = f"if{next(self._numbers)}"
        self.do(f"br {condition}, label %{label}.True, label %{label}.False")
        for branch in (False, True):
            self.do(f"{label}.{branch}:")
            yield branch
            self.do(f"br label %{label}.end")
        self.do(f"{label}.end:")

    @contextmanager
    def repeat(self) -> Iterator[Variable]:
        """Run the body, and again while it leaves the variable true."""
        label, again = f"loop{next(self._numbers)}", Variable(self.value(0, "i1"))
        self.do(f"br label %{label}\n{label}:")
        yield again
        self.do(f"br {again.value}, label %{label}, label %{label}.end\n{label}.end:")

    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Yield once: the body of the Python loop becomes that of a loop in the code."""
        index = Variable(self.value(start))
        with self.when(index.value < stop), self.repeat() as again:
            yield index.value
            index.value += step
            again.value = index.value < stop

    def by_vector(self, count: Value) -> Iterator[tuple[Value, Mask | None]]:
        """Loop over `count` floats, with the index of a vector's first and, if needed, its mask."""
        whole: Operand = 0
        if not self.processor.has_mask_registers:
            whole = count // self.lanes * self.lanes
            yield from ((index, None) for index in self.range(0, whole, self.lanes))
        for index in self.range(whole, count, self.lanes):
            yield index, self.first_lanes(count - index)

    def word(self, table: Value, index: Operand = 0) -> Value:
        return self.emit(INT, f"load i64, {self._pointer(table + self.value(index) * WORD)}")

    def row(self, table: Value, index: Value, width: int) -> list[Value]:
        """Return one row of a table of words."""
        start = table + index * (width * WORD)
        return [self.word(start, column) for column in range(width)]

    def fetch_and_add(self, address: Value, amount: Operand) -> Value:
        return self.emit(
            INT, f"atomicrmw add {self._pointer(address)}, {self.value(amount)} acq_rel"
        )

    def shared_word(self, address: Value) -> Value:
        return self.emit(INT, f"load atomic i64, {self._pointer(address)} acquire, align 8")

    def first_lanes(self, number: Value) -> Mask:
        """`number` may be negative or too many."""
        bits = self.cast("trunc", number.at_least(0).at_most(self.lanes), "i32")
        indices = ", ".join(f"i32 {lane}" for lane in range(self.lanes))
        return Mask(
            number, Value(self, f"<{self.lanes} x i32>", f"<{indices}>") < self._splat(bits)
        )

    def load(self, address: Value, mask: Mask | None = None) -> Value:
        """Return a vector. Lanes outside the mask are 0, and their memory is not touched."""
        pointer = self._pointer(address)
        if mask is None:
            return self.emit(self._vector, f"load {self._vector}, {pointer}, align 4")
        arguments = pointer, self.value(4, "i32"), mask.lanes, self.vector(0)
        return self.intrinsic(self._vector, f"masked.load.v{self.lanes}f32.p0", *arguments)

    def store(self, address: Value, vector: Value, mask: Mask | None = None) -> None:
        pointer = self._pointer(address)
        if mask is None:
            self.do(f"store {vector}, {pointer}, align 2")
            return
        name = f"masked.store.v{vector.lanes}{'i16' if 'i16' in vector.type else 'f32'}.p0"
        arguments = vector, pointer, self.value(2, "i32"), mask.lanes
        if self.processor.has_mask_registers:
            self.intrinsic("void", name, *arguments)
            return
        # Without them, a masked store is many times as slow as a plain one.
        for is_partial in self.either(mask.size < self.lanes):
            if is_partial:
                self.intrinsic("void", name, *arguments)
            else:
                self.store(address, vector)

    def broadcast(self, address: Value) -> Value:
        return self._splat(self.emit("float", f"load float, {self._pointer(address)}, align 2"))

    def floats(self, field: Value) -> Value:
        """Return, in every lane, the float that a field holds."""
        return self._splat(self.cast("bitcast", self.cast("trunc", field, "i32"), "float"))

    def prefetch(self, address: Value) -> None:
        for_reading, into_level_2, as_data = (self.value(flag, "i32") for flag in (0, 2, 1))
        pointer = self._pointer(address)
        self.intrinsic("void", "prefetch.p0", pointer, for_reading, into_level_2, as_data)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        """Return those lanes of the two vectors, counted on from the first into the second."""
        type = f"<{len(lanes)} x {first.type.split()[-1]}"
        indices = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.emit(type, f"shufflevector {first}, {second}, <{len(lanes)} x i32> <{indices}>")

    def shift_bits(self, vector: Value, places: int) -> Value:
        """Return the floats whose bits are those of `vector`, moved to the left."""
        bits = self.cast("bitcast", vector, f"<{self.lanes} x i32>")
        moved = self.emit(bits.type, f"shl {bits}, splat (i32 {places})")
        return self.cast("bitcast", moved, self._vector)

    def to_bf16(self, vector: Value) -> Value:
        halves = self.intrinsic(
            f"<{self.lanes} x bfloat>", "x86.avx512bf16.cvtneps2bf16.512", vector
        )
        return self.cast("bitcast", halves, f"<{self.lanes} x i16>")

    def add_bf16_products(self, total: Value, left: Value, right: Value) -> Value:
        """Each lane of `left` and `right` holds two bfloat16s."""
        pairs = (
            self.cast("bitcast", vector, f"<{2 * self.lanes} x bfloat>") for vector in (left, right)
        )
        return self.intrinsic(self._vector, "x86.avx512bf16.dpbf16ps.512", total, *pairs)

    def _pointer(self, address: Value) -> Value:
        return self.cast("inttoptr", address, "ptr")

    def _splat(self, scalar: Value) -> Value:
        type = f"<{self.lanes} x {scalar.type}>"
        first = self.emit(type, f"insertelement {type} poison, {scalar}, i32 0")
        return self.shuffle(first, first, [0] * self.lanes)

    def _call(self, type: str, function: str, arguments: Sequence[Value]) -> Value:
        instruction = f"call {type} {function}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.emit(type, instruction)
        self.do(instruction)
        return Value(self, type, "")
