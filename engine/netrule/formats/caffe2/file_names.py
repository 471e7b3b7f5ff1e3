"""What the names of a folder's files say about which of them go together. No file is read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

VALUE_INFO = "value_info.json"
PREDICT_WORDS = frozenset({"predict", "predictor", "pred"})
ROLE_WORDS = PREDICT_WORDS | {"net", "model", "param", "proto", "graph", "def"}
LOOSE_WORDS = ROLE_WORDS | {"train", "training", "test", "deploy", "eval", "inference", "val"}
_INIT_WORDS = frozenset({"init", "weights", "params"})
_NET_SUFFIXES = (".pb", ".pbtxt", ".prototxt", ".model", ".c2", ".netdef")
_FILES_SEARCHED = 16
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_RUN_TOGETHER = re.compile(r"^(init|predict|pred)(net)$")


class Family(NamedTuple):
    """Files of one folder that may be parts or twins of each other."""

    folder: Path
    names: Sequence[str]
    spare_inits: Sequence[str]
    """The folder's init nets that no net is named to go with, if there is one such or one net."""
    is_crowded: bool
    """The folder is large, so that only names relate its files."""
    value_info: str
    """That file's name, as the folder spells it."""


def families(folder: Path, names: Iterable[str]) -> list[Family]:
    """Split a folder's files, so that each part can be read, and kept current, by itself."""
    names = sorted(names)
    spare, info = _spare_inits(names), value_info_name(names)
    if len(names) <= _FILES_SEARCHED:
        return [Family(folder, names, spare, False, info)]
    by_key = defaultdict(list)
    for name in names:
        by_key[key(name, LOOSE_WORDS)].append(name)
    return [Family(folder, members, spare, True, info) for members in by_key.values()]


def value_info_name(names: Iterable[str]) -> str:
    """Take it in any letter case, as Windows and macOS do. Small letters win."""
    return max((name for name in names if name.lower() == VALUE_INFO), default=VALUE_INFO)


def _spare_inits(names: Sequence[str]) -> list[str]:
    inits = {name: key(name, ROLE_WORDS) for name in names if is_named_init(name)}
    nets = [name for name in names if has_net_suffix(name) and name not in inits]
    if len(set(inits.values())) > 1 and len(set(map(_stem, nets))) > 1:
        return []
    taken = {key(name, ROLE_WORDS) for name in nets}
    return [name for name, its_key in inits.items() if not its_key or its_key not in taken]


def has_net_suffix(name: str) -> bool:
    return name.lower().endswith(_NET_SUFFIXES)


def is_named_init(name: str) -> bool:
    return not _INIT_WORDS.isdisjoint(words(name))


def is_named_net(name: str) -> bool:
    """Whether a name says that this is a predict net or an init net."""
    return has_net_suffix(name) and not {"init", *PREDICT_WORDS}.isdisjoint(words(name))


def is_named_settings(name: str) -> bool:
    """As Triton's config.pbtxt, which reads as a net while it has no more than a name."""
    return "config" in words(name) and ROLE_WORDS.isdisjoint(words(name)[-1:])


def key(name: str, ignored: frozenset[str]) -> tuple[str, ...]:
    """Return what is left of a file's name without the words that say which part it is."""
    return tuple(word for word in words(name) if word not in ignored and word not in _INIT_WORDS)


@lru_cache(1 << 16)
def words(name: str) -> tuple[str, ...]:
    found = (word.lower() for word in _WORD.findall(_stem(name)))
    return tuple(part for word in found for part in _RUN_TOGETHER.sub(r"\1 \2", word).split())


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
