"""Bring a catalog up to date with the files, reading only those that have changed."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from netrule.auditing.records import Reader, Record, Request, stamp_of_sources
from netrule.auditing.store import Store
from netrule.formats.caffe2.file_names import Family
from netrule.formats.listing import Listing
from netrule.system.caching import digest
from netrule.system.workers import FILES_PER_WORKER, Progress, Workers

_LARGEST_BATCH = 64


class Refreshed(NamedTuple):
    records: list[Record]
    """Of every file that was asked for."""
    read: int
    """How many models were read."""


def refresh(
    store: Store,
    listings: Mapping[Path, Listing],
    reader: Reader,
    workers: Workers,
    progress: Progress,
) -> Refreshed:
    known = store.records()
    numbers = count(max((record.model for record in known.values()), default=-1) + 1)
    wanted = [os.fsencode(f / n) for f, listing in listings.items() for n in sorted(listing.wanted)]
    store.forget([known.pop(path).model for path in known.keys() - {*wanted} if _is_gone(path)])
    requests = [
        request
        for folder, listing in listings.items()
        for family, names in listing.families(folder)
        for request in _requests(family, names, listing.stamps, known, reader, numbers)
    ]
    total, done, read = sum(len(request.numbers) for request in requests), 0, 0
    if requests:
        workers.start(total, FILES_PER_WORKER)
        from netrule.auditing.reading import crashed, read_files

        progress("reading", done, total)
        for batch, rows in workers.map(partial(read_files, reader), _batches(requests, workers)):
            rows = rows or crashed(reader, batch)
            replaced = [record.model for record in rows.records if record.raw_path in known]
            store.add(rows.records, rows.tables, replaced, rows.unchanged)
            known |= {record.raw_path: record for record in rows.records}
            read += sum(record.status == "model" for record in rows.records)
            done += sum(len(request.numbers) for request in batch)
            progress("reading", done, total)
        store.flush()
    return Refreshed([known[path] for path in wanted], read)


def _is_gone(path: bytes) -> bool:
    return not os.path.isfile(path)  # noqa: PTH113 (Path takes no bytes)


def _requests(
    family: Family,
    names: Sequence[str],
    stamps: Mapping[str, str],
    known: Mapping[bytes, Record],
    reader: Reader,
    numbers: Iterator[int],
) -> Iterator[Request]:
    """Yield a request for those of a family's files that the catalog may be wrong about."""
    folder = family.folder
    related = (*family.names, *family.spare_inits, family.value_info)
    stamps = {name: stamps[name] for name in related if name in stamps}
    neighbours = digest(stamps, names, family.is_crowded)
    records = {name: known.get(os.fsencode(folder / name)) for name in names}
    current = {
        name: record
        for name, record in records.items()
        if record
        and record.reader == reader.digest
        and (record.status != "model" or {*reader.extras} <= {*record.extras})
        and record.stamp == stamp_of_sources(folder, record.sources, stamps)
    }
    # Which nets are models, twins and init nets is settled for all of a family at once.
    nets = {name: record for name, record in current.items() if record.format == "caffe2"}
    if len(current) == len(names) and all(net.neighbours == neighbours for net in nets.values()):
        return
    yield Request(
        family,
        {
            name: record.model if record else next(numbers)
            for name, record in records.items()
            if name in nets or name not in current
        },
        stamps,
        neighbours,
        {name: net.stamp for name, net in nets.items() if net.status == "model"},
    )


def _batches(requests: Sequence[Request], workers: Workers) -> list[Sequence[Request]]:
    """Return batches that shrink towards the end, so that all workers finish together."""
    left = sum(len(request.numbers) for request in requests)
    batches: list[list[Request]] = []
    room = 0
    for request in requests:
        if room <= 0:
            share = left if workers.count == 1 else math.ceil(left / (2 * workers.count))
            batches.append([])
            room = min(max(share, 4), _LARGEST_BATCH)
        batches[-1].append(request)
        room -= len(request.numbers)
        left -= len(request.numbers)
    return list(batches)
