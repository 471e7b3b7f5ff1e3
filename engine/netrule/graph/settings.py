"""What ops have in common: a type with its arguments, and a placement.

A large net has few distinct ones, so each is worked out once and ops refer to it by id.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from netrule.graph.signatures import Signature, Spelling
from netrule.graph.tensors import Array, Quantized


class StoredArgument(NamedTuple):
    """An argument as its file has it."""

    name: str
    value: Any
    """A number, text, a tuple of either, or None for anything else."""
    encoded: bytes


@dataclass(frozen=True, eq=False)
class Settings:
    """An op's type and arguments. An opaque op has no signature, and its own `args`."""

    type: str
    stored: Sequence[StoredArgument]
    args: Mapping[str, Any]
    signature: Signature | None = None
    spelling: Spelling | None = None
    problem: str | None = None
    domain: str = ""

    @property
    def identity(self) -> object:
        """Equal for settings that mean the same and are written the same."""
        spelt = self.spelling.args if self.spelling else {}
        is_stored = self.spelling or self.stored
        others = {
            n: v
            for n, v in self.args.items()
            if not is_stored or (n in spelt and spelt[n].input is not None)
        }
        return (
            self.type,
            self.domain,
            self.kind,
            tuple(a.encoded for a in self.stored),
            repr(others),
            self.kernel,
        )

    @property
    def kernel(self) -> tuple[int, ...]:
        """The sizes of its window, if it has one. They may come from its filter."""
        return tuple(self.args.get("kernel") or ()) if self.spelling else ()

    @property
    def kind(self) -> str | None:
        return self.signature.kind if self.signature else None

    @property
    def purity(self) -> str:
        if self.signature is None:
            return "effect"
        switch = self.signature.random_if
        # None is a switch that is set at run time.
        return "random" if switch and self.args[switch] in (True, None) else self.signature.purity

    @property
    def commutes(self) -> bool:
        signature = self.signature
        return bool(signature and signature.commutative and not self.args.get("broadcast"))

    @property
    def interface(self) -> str | None:
        return self.signature.interface if self.signature else None


class Placement(NamedTuple):
    """Where an op or a net asks to run. None leaves the choice to the net, or to the default."""

    engine: str | None = None
    device_type: int | None = None
    device_id: int | None = None
    node_name: str | None = None
    seed: int | None = None

    def within(self, net: Placement) -> Placement:
        """Return the placement that takes effect for an op in `net`."""
        pairs = zip(self, net, Placement("", 0, 0, ""), strict=True)
        chosen: list[Any] = [next((v for v in pair if v is not None), None) for pair in pairs]
        return Placement(*chosen)


class Unspellable(Exception):
    """A dialect cannot write what a rule asked for. The message says why."""


class Dialect(Protocol):
    """How the ops and tensors that rules build are written."""

    has_names: bool
    """Whether ops find their blobs by name, so that names can clash."""
    reuses_names: bool
    """Whether a name may be written more than once."""
    lists_weights: bool
    """Whether weights are among a net's stated inputs."""

    def spell(
        self,
        signature: Signature,
        args: Mapping[str, Any],
        like: Settings | None,
        counts: tuple[int, int],
    ) -> tuple[Settings, int]:
        """Return the settings of an op with `counts` inputs and outputs, and its output count.

        What `args` leaves out comes from `like`, and then from the defaults.
        """

    def check_storable(self, value: Array | Quantized) -> None:
        """Raise Unspellable unless a weight can hold `value` exactly."""


@runtime_checkable
class NodeDialect(Protocol):
    """A dialect in which rules may build `onnx.Type(...)`."""

    def spell_node(self, type: str, given: Mapping[str, Any], counts: tuple[int, int]) -> Settings:
        """Return the settings of a standard ONNX node with the attributes `given`."""
