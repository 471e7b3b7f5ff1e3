"""Find the Caffe2 models among a family of files, and the init net of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from netrule.errors import NetruleError, error
from netrule.formats import strangers
from netrule.formats.caffe2 import messages
from netrule.formats.caffe2.file_names import (
    LOOSE_WORDS,
    PREDICT_WORDS,
    ROLE_WORDS,
    Family,
    families,
    has_net_suffix,
    is_named_init,
    is_named_settings,
    key,
    words,
)
from netrule.formats.caffe2.net_file import NetFile, read_net
from netrule.formats.caffe2.storage import FILL_SUFFIX
from netrule.formats.listing import list_folder
from netrule.formats.protobuf import to_text
from netrule.formats.source import Source


class Folder:
    """Each file is read at most once, and only if a question needs it."""

    def __init__(self, family: Family) -> None:
        self.family, self.path = family, family.folder
        self._read: dict[str, NetFile | NetruleError] = {}

    @classmethod
    def around(cls, path: Path) -> Folder:
        """Return the family of a file."""
        names = {*list_folder(path.parent)[0], path.name}
        return cls(next(f for f in families(path.parent, names) if path.name in f.names))

    def read(self, name: str) -> NetFile | NetruleError:
        if name not in self._read:
            path = self.path / name
            try:
                if not (has_net_suffix(name) or strangers.may_be_net(path)):
                    other = error("not_a_model", "this is not a Caffe2 NetDef", str(path))
                    raise strangers.refusal(path) or other
                self._read[name] = read_net(Source(str(path), path))
            except NetruleError as problem:
                # Without its traceback, which holds the file's bytes.
                self._read[name] = NetruleError(*problem.diagnostics)
        return self._read[name]

    def nets(self, names: Iterable[str]) -> dict[str, NetFile]:
        """Return those of some files that are nets."""
        read = {name: self.read(name) for name in names}
        return {
            name: net
            for name, net in read.items()
            if isinstance(net, NetFile)
            and (net.records or (has_net_suffix(name) and not is_named_settings(name)))
        }

    def models(self, names: Iterable[str]) -> list[NetFile]:
        """Return each net that is not an init net. Equal twins count once, as the binary one."""
        models = [
            net
            for name, net in self.nets(names).items()
            if name not in self._unnamed_inits and (net.free_names or not is_named_init(name))
        ]
        if len(models) < 2:
            return models
        twins = defaultdict(list)
        for net in sorted(models, key=lambda net: net.is_text):
            twins[_canonical(net)].append(net)
        return [net for equal in twins.values() for net in self._with_distinct_weights(equal)]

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
    def _unnamed_inits(self) -> list[str]:
        """The nets of nothing but fills that others read, whatever their names."""
        nets = {} if self.family.is_crowded else self.nets(self.family.names)
        needed = set().union(*(net.free_names for net in nets.values()))
        return [
            name
            for name, net in nets.items()
            if not is_named_init(name) and _only_fills(net) and net.written_names & needed
        ]

    def init_for(self, net: NetFile) -> NetFile | None:
        """Return the init net whose name goes with `net`'s, if it fills a blob that `net` uses."""
        name, wanted = Path(net.name).name, wanted_by(net)
        inits = list(filter(is_named_init, self.family.names))
        same_name, other_stage = (
            [init for init in inits if key(init, ignored) == key(name, ignored)]
            for ignored in (ROLE_WORDS, LOOSE_WORDS)
        )
        return (
            self._best_init(net, wanted, same_name, is_named_for_it=True)
            or self._best_init(net, wanted, other_stage)
            or self._best_init(net, wanted, self.family.spare_inits)
            or self._best_init(net, wanted, [] if same_name else self._unnamed_inits)
        )

    def _best_init(
        self,
        net: NetFile,
        wanted: set[str],
        candidates: Sequence[str],
        is_named_for_it: bool = False,
    ) -> NetFile | None:
        path, scored = Path(net.name), defaultdict(list)
        for name in candidates:
            init = None if name == path.name else self.read(name)
            same_suffix = Path(name).suffix == path.suffix
            if isinstance(init, NetruleError):
                is_named = is_named_for_it and (same_suffix or has_net_suffix(name))
                if is_named and (
                    "init" in words(name) or not strangers.is_tensor(self.path / name)
                ):
                    raise init
            elif init and not init.free_names and (filled := init.written_names & wanted):
                # model.pb goes with model_init.pb, however much more init_net.pb fills.
                differences = set(key(path.name, PREDICT_WORDS)) ^ set(key(name, PREDICT_WORDS))
                closeness = -len(differences) if is_named_for_it else 0
                scored[closeness, same_suffix and is_named_for_it, len(filled)].append(init)
        return _the_one(net, scored[max(scored)]) if scored else None


def wanted_by(net: NetFile) -> set[str]:
    """Return the names that an init net could fill for a net."""
    listed = (*net.header.external_input, *net.header.external_output)
    return net.free_names.union(map(to_text, listed))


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
    fills = all(type.endswith(FILL_SUFFIX) for type in net.columns.type.values)
    return fills and not net.free_names and "predict" not in words(Path(net.name).name)
