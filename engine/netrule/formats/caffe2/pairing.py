"""Find the models in a folder, and the init net of each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from netrule.errors import NetruleError, error
from netrule.formats.caffe2 import messages
from netrule.formats.caffe2.net_file import NetFile, read_net
from netrule.formats.protobuf import to_text
from netrule.formats.source import Source

_INIT_WORDS = {"init", "weights", "params"}
_ROLE_WORDS = {"predict", "predictor", "pred", "net", "model", "param", "proto", "graph", "def"}
_STAGE_WORDS = {"train", "training", "test", "deploy", "eval", "inference", "val"}
_NET_SUFFIXES = {".pb", ".pbtxt", ".prototxt", ".model", ".c2", ".netdef"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_RUN_TOGETHER = re.compile(r"^(init|predict|pred)(net)$")


class Folder:
    """The files of one folder. Each is read at most once, and only if a question needs it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read: dict[Path, NetFile | NetruleError] = {}
        self._unnamed_inits: list[Path] = []

    @cached_property
    def files(self) -> list[Path]:
        try:
            return sorted(p for p in self.path.iterdir() if p.is_file() and p.name[0] != ".")
        except OSError as problem:
            raise error("unreadable_file", str(problem.strerror), str(self.path)) from None

    def read(self, path: Path) -> NetFile | NetruleError:
        if path not in self._read:
            try:
                self._read[path] = read_net(Source(str(path), path))
            except NetruleError as problem:
                self._read[path] = problem
        return self._read[path]

    def models(self) -> list[NetFile]:
        """Return each net that is not an init net. Equal twins count once, as the binary one."""
        nets = {path: net for path in self.files if isinstance(net := self.read(path), NetFile)}
        nets = {p: net for p, net in nets.items() if net.records or _has_net_suffix(p)}
        needed = set().union(*(net.free_names for net in nets.values()))
        self._unnamed_inits = [
            path
            for path, net in nets.items()
            if not _is_named_init(path) and _only_fills(net) and net.written_names & needed
        ]
        models = [
            net
            for path, net in nets.items()
            if path not in self._unnamed_inits and (net.free_names or not _is_named_init(path))
        ]
        distinct: dict[tuple[object, ...], NetFile] = {}
        for net in sorted(models, key=lambda net: net.is_text) if len(models) > 1 else []:
            # One graph with two sets of weights is two models.
            init = self._twin_key(net)
            distinct.setdefault((_canonical(net), init), net)
        return sorted(distinct.values(), key=lambda net: net.name) or models

    def _twin_key(self, net: NetFile) -> object:
        inits = self._inits_by_key.get(_key(Path(net.name), _ROLE_WORDS))
        return inits and _key(inits[0], _ROLE_WORDS)

    def problems(self, ignored: Collection[Path] = ()) -> list[NetruleError]:
        """Return why each file that is named like a net is not one."""
        read = (
            self.read(path) for path in self.files if _has_net_suffix(path) and path not in ignored
        )
        return [result for result in read if isinstance(result, NetruleError)]

    def init_for(self, net: NetFile) -> NetFile | None:
        """Return the init net whose name goes with `net`'s, if it fills a blob that `net` uses."""
        path = Path(net.name)
        header = net.header
        wanted = net.free_names.union(
            map(to_text, (*header.external_input, *header.external_output))
        )
        same_name = self._inits_by_key.get(_key(path, _ROLE_WORDS), [])
        loose = _ROLE_WORDS | _STAGE_WORDS
        other_stage = [p for p in self._named_inits if _key(p, loose) == _key(path, loose)]
        for candidates in (same_name, other_stage, self._unclaimed + self._unnamed_inits):
            scored = defaultdict(list)
            for candidate in candidates:
                init = self.read(candidate) if candidate.name != path.name else None
                is_init = isinstance(init, NetFile) and not init.free_names
                if (
                    isinstance(init, NetFile)
                    and is_init
                    and (filled := init.written_names & wanted)
                ):
                    scored[len(filled), candidate.suffix == path.suffix].append(init)
                is_like_a_net = candidate.suffix == path.suffix or _has_net_suffix(candidate)
                if isinstance(init, NetruleError) and candidates is same_name and is_like_a_net:
                    raise init
            if scored:
                return _the_one(net, scored[max(scored)])
        return None

    @cached_property
    def _named_inits(self) -> list[Path]:
        return [path for path in self.files if _is_named_init(path)]

    @cached_property
    def _inits_by_key(self) -> dict[tuple[str, ...], list[Path]]:
        result = defaultdict(list)
        for path in self._named_inits:
            result[_key(path, _ROLE_WORDS)].append(path)
        return dict(result)

    @cached_property
    def _unclaimed(self) -> list[Path]:
        """The folder's only init net, if no net is named to go with it."""
        if len(self._inits_by_key) != 1:
            return []
        nets = (path for path in self.files if _has_net_suffix(path) and not _is_named_init(path))
        claimed = any(_key(path, _ROLE_WORDS) in self._inits_by_key for path in nets)
        (key,) = self._inits_by_key
        return [] if claimed and key else self._named_inits


def _the_one(net: NetFile, inits: list[NetFile]) -> NetFile:
    if len(inits) > 1 and len(set(map(_canonical, inits))) > 1:
        names = ", ".join(Path(init.name).name for init in inits)
        message = f"several init nets fit this net equally well: {names}"
        raise error("ambiguous_init", message, net.name, "choose one with --init")
    return inits[0]


def _canonical(net: NetFile) -> bytes:
    encoded: bytes = messages.raw("NetDef").FromString(net.whole.read()).SerializePartialToString()
    return encoded


def _only_fills(net: NetFile) -> bool:
    fills = all(type.endswith("Fill") for type in net.columns.type.values)
    return fills and not net.free_names and "predict" not in _words(Path(net.name))


def _has_net_suffix(path: Path) -> bool:
    return path.suffix.lower() in _NET_SUFFIXES


def _words(path: Path) -> list[str]:
    words = (word.lower() for word in _WORD.findall(path.stem))
    return [part for word in words for part in _RUN_TOGETHER.sub(r"\1 \2", word).split()]


def _is_named_init(path: Path) -> bool:
    return not _INIT_WORDS.isdisjoint(_words(path))


def _key(path: Path, ignored: set[str]) -> tuple[str, ...]:
    """Return what is left of a file's name without the words that say which part it is."""
    return tuple(word for word in _words(path) if word not in ignored and word not in _INIT_WORDS)
