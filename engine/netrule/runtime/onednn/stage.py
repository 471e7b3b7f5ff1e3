"""Plan one segment's oneDNN work: where each value lies, and the steps that put it there.

A value is either held, which means that oneDNN wrote it into the arena, or in the table of NumPy
values. Either may have further copies in the arena, in other orders.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from itertools import count
from typing import Protocol, cast

import numpy as np

from netrule.graph.tensors import Array, TensorType
from netrule.runtime.constants import Constant
from netrule.runtime.joins import Slot
from netrule.runtime.onednn import handoff
from netrule.runtime.onednn.arena import Allocation, Arena, Buffer, View
from netrule.runtime.onednn.device import Declined, Handle
from netrule.runtime.onednn.layout import Layout, Order, Shape, plain
from netrule.runtime.onednn.library import Arg
from netrule.runtime.onednn.packing import pack
from netrule.runtime.steps import Chore, Step, Values


class Weights(Protocol):
    @property
    def is_finite(self) -> bool: ...


class Stage:
    def __init__(
        self,
        arena: Arena,
        values: Values,
        steps: list[Step],
        types: MutableMapping[int, TensorType],
        constants: MutableMapping[int, Constant],
        slot_of: Callable[[int], Slot | None],
        copy_as_job: Callable[[Stage, View, View], bool],
    ) -> None:
        self.device, self.constants = arena.device, constants
        self.implementation = ""
        """The implementation of the current op's main primitive."""
        self.overwritable: set[int] = set()
        """The blobs that the current op reads once, and that nothing reads after it."""
        self.has_jobs = False
        """Whether our own kernels are in use."""
        self._slot_of, self._copy_as_job = slot_of, copy_as_job
        self._awaited: dict[int, View] = {}
        """The results of later Concats, parts of which are already made."""
        self._arena, self._values, self._steps, self._types = arena, values, steps, types
        self._allocation = Allocation(self.device)
        self._held: dict[int, View] = {}
        self._copies: dict[int, list[View]] = defaultdict(list)
        self._likely_order: dict[int, Order] = {}
        self._packed: list[Weights] = []
        self._threads = 0
        self._fresh_blobs = count(-1, -1)
        self._temporaries: list[int] = []

    def type(self, blob: int) -> TensorType:
        return self.constants[blob].type if blob in self.constants else self._types[blob]

    def shape(self, blob: int) -> Shape:
        return cast(Shape, self.type(blob).shape)

    def holds(self, blob: int) -> bool:
        return blob in self._held

    def held(self, blob: int) -> View:
        return self._held[blob]

    def hold(self, blob: int, view: View) -> None:
        """Record that `view` has the value of `blob`."""
        view.buffer.users += 1
        self._held[blob] = view
        if awaited := self._awaited.pop(blob, None):
            awaited.buffer.users -= 1
        self._types[blob] = TensorType("float32", view.layout.shape)

    def fresh_blob(self) -> int:
        return next(self._fresh_blobs)

    def temporary(self, value: View | Array) -> int:
        """Return a blob, for the current op only, that has a partial result or a constant."""
        blob = self.fresh_blob()
        if isinstance(value, View):
            self.hold(blob, value)
            self.overwritable.add(blob)
            self._temporaries.append(blob)
        else:
            self.constants[blob] = Constant.holding(value)
        return blob

    def use_threads(self, count: int) -> None:
        """Set the thread count from here on. A primitive must run with the one it was built for."""
        if count != self._threads:
            self._threads = count
            self.restate_threads()

    def restate_threads(self) -> None:
        """Set the thread count again, as is needed once a nested net has run."""
        if self._threads:
            step = Chore(self.device.library.omp_set_num_threads, self._threads)
            self._steps.append(step)
            step()

    def order(self, blob: int) -> Order:
        """Return the order in which `blob` is cheapest to read."""
        if blob in self._held:
            return self._held[blob].layout.nearest_order()
        return self._likely_order.get(blob, plain(len(self.shape(blob))))

    def expect_orders_of(self, values: Mapping[int, object]) -> None:
        """Plan for images that lie in memory as these do. Any others are only slower to read."""
        for blob, value in values.items():
            if isinstance(value, np.ndarray) and value.ndim == 4 and not value.flags.c_contiguous:
                self._likely_order[blob] = Layout.of(value).nearest_order()

    def new(self, shape: Shape, order: Order | None = None) -> View:
        """Return a fresh buffer. It is freed after the current op, unless a blob is held in it."""
        layout = Layout.dense(shape, order)
        return View(self._allocation.take(layout.nbytes), layout)

    def home(self, blob: int, order: Order) -> View | None:
        """Return the place of `blob` in the result of a Concat, if it has one in that order."""
        if blob in self._awaited:
            return self._awaited[blob]
        slot = self._slot_of(blob)
        if slot is None or slot.order != order:
            return None
        if slot.whole not in self._awaited:
            whole = self.home(slot.whole, order) or self.new(slot.shape, order)
            whole.buffer.users += 1
            self._awaited[slot.whole] = whole
        return self._awaited[slot.whole].part(order[-1], slot.start, slot.size)

    def read(self, blob: int, order: Order | None = None) -> View:
        """Return `blob` as a dense tensor in `order`, by default the plain one."""
        shape = self.shape(blob)
        order = order or plain(len(shape))
        layout = Layout.dense(shape, order)
        if blob in self.constants:
            packed = self.arranged(blob, Layout.dense(shape), self.device.describe(layout))
            return packed.seen_as(layout)
        held = self._held.get(blob)
        for view in [*([held] if held else []), *self._copies[blob]]:
            if view.layout.is_dense(order):
                return view.seen_as(layout)
        view = self.new(shape, order)
        if held:
            self.copy(held, view)
        else:
            self._borrow(blob, view, order)
        view.buffer.users += 1
        self._copies[blob].append(view)
        return view

    def as_mask(self, blob: int) -> int:
        """Return a blob, for the current op only, in which minus infinity may enter oneDNN."""
        if self.holds(blob):
            return blob
        if blob in self.constants:
            value = self.constants[blob].value
            self._steps.append(handoff.lend_step(self._values, blob, lambda: value))
        view = self.new(self.shape(blob))
        self._borrow(blob, view, plain(len(self.shape(blob))), is_mask=True)
        return self.temporary(view)

    def arranged(self, blob: int, seen_as: Layout, wanted: Handle) -> View:
        """Return weights in a layout of oneDNN's choice. `seen_as` lays its axes over theirs."""
        nbytes = self.device.nbytes(wanted)
        if blob in self.constants:
            packed = pack(self.device, self.constants[blob], seen_as, wanted)
            self.keep(packed)
            return View(Buffer(0, nbytes, own=packed.data), seen_as)
        source, descriptor = self.read(blob), self.device.describe(seen_as)
        if self.device.same_layout(descriptor, wanted):
            return source
        target = View(self._allocation.take(nbytes), seen_as)
        design = self.device.design_reorder(descriptor, wanted)
        self._steps.append(self._call(design, {Arg.SRC: source, Arg.DST: target}))
        return target

    def keep(self, weights: Weights) -> None:
        self._packed.append(weights)
        if not weights.is_finite:
            self._steps.append(handoff.not_finite_step)

    def may_overwrite(self, blob: int, view: View) -> bool:
        """Return whether the current op may write over `view`, which `read(blob)` gave."""
        buffer = view.buffer
        return blob in self.overwritable and buffer.users == 1 and not buffer.is_borrowed

    def result_for(self, blob: int, view: View) -> View:
        """Return where to put a result laid out like `view`: in its place, if nothing minds."""
        if self.may_overwrite(blob, view):
            return view
        return View(self._allocation.take(view.layout.nbytes), view.layout)

    def copy(self, source: View, target: View) -> None:
        if not (self.has_jobs and self._copy_as_job(self, source, target)):
            self._steps.append(self._reorder(source, target))

    def run(self, design: Handle, operands: Mapping[int, View]) -> None:
        self._steps.append(self._call(design, operands))
        self.implementation = self.implementation or self.device.implementation(design)

    def add(self, job: Step, implementation: str) -> None:
        self._steps.append(job)
        self.has_jobs = True
        self.implementation = self.implementation or implementation

    def require_fast(self, design: Handle) -> Handle:
        if self.device.implementation(design).startswith("ref"):
            raise Declined("oneDNN has only its slow reference code for this case")
        return design

    def lend(self, blobs: Iterable[int]) -> set[int]:
        """Show the held ones of `blobs` to a NumPy kernel, without a copy, and return them."""
        lent = self._held.keys() & blobs
        for blob in lent:
            array = self._allocation.array(self._held[blob])
            self._steps.append(handoff.lend_step(self._values, blob, array))
        return lent

    def detach(self, results: Sequence[int], lent: int) -> None:
        """Keep the results of a kernel that was lent a blob from pointing into the arena."""
        self._steps.append(handoff.detach_step(self._arena, self._values, results))
        # NumPy's elementwise functions keep the order of their inputs.
        alike = (blob for blob in results if self.shape(blob) == self.shape(lent))
        self._likely_order.update(dict.fromkeys(alike, self.order(lent)))

    def release(self, dead: Iterable[int]) -> None:
        """End the current op. Nothing reads `dead` any more."""
        for blob in (*dead, *self._temporaries):
            held = self._held.pop(blob, None)
            for view in [*([held] if held else []), *self._copies.pop(blob, [])]:
                view.buffer.users -= 1
        self._temporaries.clear()
        self._allocation.free_unused()

    def copy_out(self, blobs: Iterable[int], as_plain: bool = False) -> None:
        """Give the held ones of `blobs` arrays of their own in the table of values."""
        for blob in filter(self.holds, blobs):
            array = self._allocation.array(self.read(blob) if as_plain else self._held[blob])
            self._steps.append(handoff.copy_out_step(self._values, blob, array))

    def finish(self) -> object:
        """Place the buffers in the arena. Return what must last as long as the steps do."""
        self._arena.place(self._allocation)
        return self._allocation, self._packed

    def _borrow(self, blob: int, target: View, order: Order, is_mask: bool = False) -> None:
        target.buffer.is_borrowed = True
        shape, from_plain = target.layout.shape, None
        if not target.layout.is_dense(plain(len(shape))):
            source = View(Buffer(0, 0), Layout.dense(shape))
            from_plain = source.buffer, self._reorder(source, target)
        self._steps.append(
            handoff.borrow_step(
                self._arena, self._values, blob, shape, order, target.buffer, from_plain, is_mask
            )
        )

    def _reorder(self, source: View, target: View) -> Step:
        layouts = (self.device.describe(view.layout.squeezed()) for view in (source, target))
        return self._call(self.device.design_reorder(*layouts), {Arg.SRC: source, Arg.DST: target})

    def _call(self, design: Handle, operands: Mapping[int, View]) -> Step:
        device = self.device
        if nbytes := device.nbytes(device.wanted(design, Arg.SCRATCHPAD)):
            scratch = View(self._allocation.take(nbytes), Layout((), ()))
            operands = {**operands, Arg.SCRATCHPAD: scratch}
        memories = {}
        for arg, (buffer, _, offset) in operands.items():
            address = None if buffer.own is None else buffer.own.ctypes.data + offset
            memories[arg] = device.memory(device.wanted(design, arg), address)
            buffer.memories.append((memories[arg], offset))
        return device.call(design, memories)
