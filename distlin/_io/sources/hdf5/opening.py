"""Opens HDF5 files, and finds the other files that they name."""

import gc
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, NamedTuple

from distlin._io.errors import RefusedError
from distlin._io.places.folder import Folder
from distlin._io.sources.files import InputFile, library, unusable
from distlin._io.sources.libraries import LOCK, check_not_being_written

ERRORS = (OSError, RuntimeError, KeyError)
MOST_LINKS = 16  # in a row, as in HDF5

_MAGIC = b"\x89HDF\r\n\x1a\n"
# HDF5 refuses a file that this process already has open with other flags.
_OTHER_FLAGS = re.compile("locking.*don't match|SWMR.*not the same")
_FLAGS = [
    {"locking": locking, "swmr": swmr}
    for swmr in (False, True)
    for locking in (None, False, True, "best-effort")
]


class AbsentError(RefusedError):
    """A file or a dataset that another one names is not there."""


class Found(NamedTuple):
    """A dataset or a group of h5py, or None. `files` lead to it, and the last one holds it."""

    item: Any
    files: list[InputFile]
    flags: dict[str, Any]


def is_hdf5(path: str) -> bool:
    """The signature may follow a user block of 512 bytes times a power of two, as in MATLAB's."""
    starts = (0, *(2**n for n in range(9, os.path.getsize(path).bit_length())))
    return any(Folder(path).get("", at, at + len(_MAGIC)) == _MAGIC for at in starts)


def is_dataset(given: Any) -> bool:
    return type(given).__module__.startswith("h5py.") and type(given).__name__ == "Dataset"


@contextmanager
def stream_for_h5py(file: InputFile) -> Iterator[BinaryIO]:
    """The caller holds LOCK.

    h5py holds its own lock while it waits for fsspec's thread. If that thread collected an h5py
    object as garbage, it would need the same lock and hang. So the collector is off meanwhile.
    """
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield stack.enter_context(file.open())


@contextmanager
def open_file(
    file: InputFile, flags: dict[str, Any], cache_bytes: int = 0
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """h5py's file, and the flags with which it opened. The caller holds LOCK."""
    h5py = library("h5py", "hdf5", file.path)
    others, opened = iter(_FLAGS), None
    with ExitStack() as stack:
        given = stack.enter_context(stream_for_h5py(file)) if file.remote else file.path
        while opened is None:
            try:
                opened = h5py.File(given, "r", rdcc_nbytes=cache_bytes, **flags)
            except OSError as error:
                if not (_OTHER_FLAGS.search(str(error)) and (flags := next(others, {}))):
                    raise
        yield stack.enter_context(opened), flags


@contextmanager
def found_in(given: InputFile, name: str = "/") -> Iterator[Found]:
    """What a name leads to, through any soft and external links."""
    h5py = library("h5py", "hdf5", given.path)
    files: list[InputFile] = []

    def root_of(given: InputFile) -> tuple[Any, dict[str, Any]]:
        file, flags = stack.enter_context(open_file(given, {}))
        if file.mode == "r":
            check_not_being_written(given.path)
        else:  # This process is writing it through h5py, and we read from the disk.
            for dataset in h5py.h5f.get_obj_ids(file.id, h5py.h5f.OBJ_DATASET):
                dataset.flush()  # Flushing the file leaves out those of other handles.
            file.flush()
        files.append(given if given.remote else InputFile.at(given.path))
        return file, flags

    try:
        with LOCK, ExitStack() as stack:
            (item, flags), parts, links = root_of(given), name.split("/"), 0
            while parts and item is not None:
                if (part := parts.pop(0)) in ("", "."):
                    continue
                link: Any = item.get(part, getlink=True) if isinstance(item, h5py.Group) else None
                if not isinstance(link, h5py.SoftLink | h5py.ExternalLink):
                    item = link and item[part]
                    continue
                if (links := links + 1) > MOST_LINKS:
                    raise RefusedError(f"the links to {name} in {files[0].path} lead in a circle")
                if isinstance(link, h5py.ExternalLink):
                    given = named_file(link.filename, given, "HDF5_EXT_PREFIX")
                    item, flags = root_of(given)
                elif link.path.startswith("/"):
                    item = item.file
                parts[:0] = link.path.split("/")
            yield Found(item, files, flags)
    except ERRORS as error:
        raise unusable(given.path, "HDF5", error) from error


def named_file(name: str, by: InputFile, prefix_variable: str, is_raw: bool = False) -> InputFile:
    """The file that `by` refers to as `name`. Folders are searched in the order that HDF5 uses."""
    origin = os.path.dirname(by.path)
    absent = AbsentError(f"there is no file {os.path.join(origin, name)}, which {by.path} needs")
    if by.remote:  # A file at a URL may refer only to its own folder and those below.
        is_below = not posixpath.isabs(name) and ".." not in name.split("/")
        if found := by.beside(posixpath.normpath(name) if is_below else posixpath.basename(name)):
            return found
        raise absent
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", origin).split(os.pathsep)
    near = ["", origin] if is_raw else [origin, ""]
    folders = [*filter(None, prefixes), *near, os.path.dirname(os.path.realpath(by.path))]
    # Files that were moved together still hold their old absolute names.
    first, relative = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
    for path in [*first, *(os.path.join(folder, relative) for folder in folders)]:
        if os.path.isfile(path):  # After a symbolic link, `abspath` would misread `..`.
            return InputFile.at(os.path.realpath(path) if ".." in name else os.path.abspath(path))
    raise absent
