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
_PREDICT_WORDS = {"predict", "predictor", "pred"}
_ROLE_WORDS = _PREDICT_WORDS | {"net", "model", "param", "proto", "graph", "def"}
_STAGE_WORDS = {"train", "training", "test", "deploy", "eval", "inference", "val"}
_NET_SUFFIXES = {".pb", ".pbtxt", ".prototxt", ".model", ".c2", ".netdef"}
_FILES_SEARCHED = 16
"""In a larger folder, an init net must be named as one."""
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_RUN_TOGETHER = re.compile(r"^(init|predict|pred)(net)$")


class Folder:
    """The files of one folder. Each is read at most once, and only if a question needs it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read: dict[Path, NetFile | NetruleError] = {}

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
                # Without its traceback, which holds the file's bytes.
                self._read[path] = NetruleError(*problem.diagnostics)
        return self._read[path]

    def models(self) -> list[NetFile]:
        """Return each net that is not an init net. Equal twins count once, as the binary one."""
        nets = {path: net for path in self.files if isinstance(net := self.read(path), NetFile)}
        nets = {p: net for p, net in nets.items() if net.records or has_net_suffix(p)}
        models = [
            net
            for path, net in nets.items()
            if path not in self._unnamed_inits and (net.free_names or not _is_named_init(path))
        ]
        if len(models) < 2:
            return models
        twins = defaultdict(list)
        for net in sorted(models, key=lambda net: net.is_text):
            twins[_canonical(net)].append(net)
        distinct = (net for equal in twins.values() for net in self._with_distinct_weights(equal))
        return sorted(distinct, key=lambda net: net.name)

    def _with_distinct_weights(self, twins: list[NetFile]) -> list[NetFile]:
        """One graph with two sets of weights is two models."""
        try:
            inits = [self.init_for(net) for net in twins] if len(twins) > 1 else [None]
        except NetruleError:
            return twins
        distinct: dict[object, NetFile] = {}
        for net, init in zip(twins, inits, strict=True):
            distinct.setdefault(init and (len(set(inits)) == 1 or _canonical(init)), net)
        return list(distinct.values())

    @cached_property
    def _unnamed_inits(self) -> list[Path]:
        """The nets of nothing but fills that others read, whatever their names."""
        if len(self.files) > _FILES_SEARCHED:
            return []
        nets = {path: net for path in self.files if isinstance(net := self.read(path), NetFile)}
        needed = set().union(*(net.free_names for net in nets.values()))
        return [
            path
            for path, net in nets.items()
            if not _is_named_init(path) and _only_fills(net) and net.written_names & needed
        ]

    def problems(self, ignored: Collection[Path] = ()) -> list[NetruleError]:
        """Return why each file that is named like a net is not one."""
        read = (
            self.read(path) for path in self.files if has_net_suffix(path) and path not in ignored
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
        return (
            self._best_init(net, wanted, same_name, is_named_for_it=True)
            or self._best_init(net, wanted, other_stage)
            or self._best_init(net, wanted, self._unclaimed)
            or self._best_init(net, wanted, [] if same_name else self._unnamed_inits)
        )

    def _best_init(
        self, net: NetFile, wanted: set[str], candidates: list[Path], is_named_for_it: bool = False
    ) -> NetFile | None:
        path, scored = Path(net.name), defaultdict(list)
        for candidate in candidates:
            init = None if candidate.name == path.name else self.read(candidate)
            same_suffix = candidate.suffix == path.suffix
            if isinstance(init, NetruleError):
                if is_named_for_it and (same_suffix or has_net_suffix(candidate)):
                    raise init
            elif init and not init.free_names and (filled := init.written_names & wanted):
                # model.pb goes with model_init.pb, however much more init_net.pb fills.
                differences = set(_key(path, _PREDICT_WORDS)) ^ set(_key(candidate, _PREDICT_WORDS))
                closeness = -len(differences) if is_named_for_it else 0
                scored[closeness, same_suffix and is_named_for_it, len(filled)].append(init)
        return _the_one(net, scored[max(scored)]) if scored else None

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
        """The init nets that no net is named to go with, if there is one such or one net."""
        nets = [path for path in self.files if has_net_suffix(path) and not _is_named_init(path)]
        keys = {_key(path, _ROLE_WORDS) for path in nets}
        if len(self._inits_by_key) > 1 and len({path.stem for path in nets}) > 1:
            return []
        return [
            p
            for key, paths in self._inits_by_key.items()
            if not key or key not in keys
            for p in paths
        ]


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


def has_net_suffix(path: Path) -> bool:
    return path.suffix.lower() in _NET_SUFFIXES


def _words(path: Path) -> list[str]:
    words = (word.lower() for word in _WORD.findall(path.stem))
    return [part for word in words for part in _RUN_TOGETHER.sub(r"\1 \2", word).split()]


def _is_named_init(path: Path) -> bool:
    return not _INIT_WORDS.isdisjoint(_words(path))


def _key(path: Path, ignored: set[str]) -> tuple[str, ...]:
    """Return what is left of a file's name without the words that say which part it is."""
    return tuple(word for word in _words(path) if word not in ignored and word not in _INIT_WORDS)
