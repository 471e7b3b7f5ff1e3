"""What a comparison found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from netrule.text.inert import one_line

_SIGNS = {"removed": "-", "added": "+", "changed": "~"}


class Ref(NamedTuple):
    """Something in one of the models."""

    name: str
    """For an op, the name of its first output."""
    position: int | None = None
    type: str | None = None
    within: str | None = None
    """The argument and the op that hold a nested op."""

    def __str__(self) -> str:
        if self.position is None:
            return f'"{self.name}"'
        return f"{self.position} ({self.type})" + (f" in {self.within}" if self.within else "")


class Change(NamedTuple):
    action: str
    """added, removed or changed."""
    subject: str
    """op, argument, wiring, shape, input, output, weight, opset or function."""
    before: Ref | None
    after: Ref | None
    detail: str = ""

    def __str__(self) -> str:
        refs = [ref for ref in (self.before, self.after) if ref]
        noun = self.subject if refs[0].position is None else "op"
        places = " -> ".join(dict.fromkeys(map(str, refs)))
        sign = "~" if len(refs) == 2 else _SIGNS[self.action]
        return f"{sign} {noun} {places}" + (self.detail and f": {self.detail}")


class Renaming(NamedTuple):
    subject: str
    before: str
    after: str


class Outputs(NamedTuple):
    """What running both models showed."""

    verdict: str
    """agree, differ or unknown."""
    details: Sequence[str]
    """What was compared, how each output differs, or why there is no answer."""


@dataclass(frozen=True)
class Difference:
    """True if anything differs. Another name is no difference."""

    changes: Sequence[Change]
    renamed: Sequence[Renaming]
    """The inputs and outputs that have another name."""
    outputs: Outputs | None
    """None unless a run was asked for."""

    def __bool__(self) -> bool:
        return bool(self.changes) or bool(self.outputs and self.outputs.verdict == "differ")

    def __str__(self) -> str:
        return "\n".join(map(one_line, self._lines()))

    def _lines(self) -> Iterator[str]:
        yield from map(str, self.changes)
        for subject, before, after in self.renamed:
            yield f'= {subject} "{before}" is now called "{after}"'
        if self.changes:
            yield ""
        for subject in dict.fromkeys(change.subject for change in self.changes):
            counts = [self._count(subject, action) for action in _SIGNS]
            yield f"{subject}{'s' * (subject != 'wiring')}: {', '.join(filter(None, counts))}"
        if not self.changes:
            yield "the ops, arguments, shapes and weights are the same"
        if self.outputs:
            verdict, details = self.outputs
            words = "were not compared" if verdict == "unknown" else verdict
            if verdict == "agree":
                yield f"the outputs agree: {'; '.join(details)}"
            else:
                yield f"the outputs {words}:"
                yield from (f"  {detail}" for detail in details)

    def _count(self, subject: str, action: str) -> str:
        refs = [c.before or c.after for c in self.changes if c[:2] == (action, subject)]
        types = Counter(ref.type for ref in refs if ref and subject == "op").most_common()
        listed = ", ".join(f"{count:,} {type}" for type, count in types)
        return f"{len(refs):,} {action}" + (listed and f" ({listed})") if refs else ""
