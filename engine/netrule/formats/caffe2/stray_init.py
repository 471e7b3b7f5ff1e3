"""Notice an init net that is named for a net, but stores none of its weights."""

from pathlib import Path

from netrule.errors import NetruleError, error
from netrule.formats.caffe2.file_names import ROLE_WORDS, is_named_init, key
from netrule.formats.caffe2.net_file import NetFile
from netrule.formats.caffe2.pairing import Folder, wanted_by


def stray_init(folder: Folder, net: NetFile) -> NetruleError | None:
    """`net` has no init net. One that serves another net of its family is no stray."""
    name, names = Path(net.name).name, folder.family.names
    namesakes = [n for n in names if n != name and key(n, ROLE_WORDS) == key(name, ROLE_WORDS)]
    for init in folder.nets(filter(is_named_init, namesakes)).values():
        others = (other for other in folder.nets(names).values() if other is not init)
        if init.records and all(init.written_names.isdisjoint(wanted_by(o)) for o in others):
            return error("wrong_init", f"this fills nothing that {name} uses", init.name)
    return None
