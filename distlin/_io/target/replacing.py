"""Keeps the old store until the new one is finished, for a job that may be reading the old one.

The new store is written inside the old one. Its objects are then linked or copied into place, and
only after that deleted. So a move that is cut short can be made again from its start.
"""

import uuid

from distlin._io.errors import RefusedError, reported
from distlin._io.nodes import METADATA, encode_json, find_node, require_node
from distlin._io.places.objects import WritableObjects, is_partial, join
from distlin._io.target.consolidated import refresh_groups_above
from distlin._io.target.lease import WriteLease, root_bytes
from distlin._io.target.ledger import REPLACEMENT
from distlin._io.target.manifest import manifest_of, with_fields

_STORE = join(REPLACEMENT, "store")


def replacement_of(target: WritableObjects) -> WritableObjects:
    return target.child(_STORE)


def make_room(target: WritableObjects) -> None:
    """The replacement lies in a group of its own, which readers of the old store pass over."""
    group = encode_json({"zarr_format": 3, "node_type": "group"})
    with reported(f"write in {target.name}", RefusedError):
        target.put({join(REPLACEMENT, METADATA): [group]}, lambda: None)


def is_half_replaced(target: WritableObjects) -> bool:
    with reported(f"read {target.name}", RefusedError):
        if b"replacing" not in (root_bytes(target) or b""):
            return False
    manifest = manifest_of(require_node(target))
    return manifest is not None and manifest.state == "replacing"


def move_into_place(target: WritableObjects) -> None:
    """Replaces the store by its finished replacement, or carries that on."""
    lease, new = WriteLease(target, uuid.uuid4().hex), replacement_of(target)
    with reported(f"replace {target.name}"):
        seen = root_bytes(target)
        root = require_node(target) if is_half_replaced(target) else None
        if root and (manifest := manifest_of(root)) and manifest.outputs:
            lease.take_over(with_fields(root.document, run=lease.run), seen)
        else:
            root = find_node(new)
            if not (root and (manifest := manifest_of(root)) and manifest.state == "finished"):
                raise RefusedError(f"another job has just changed {new.name}; try again")
            lease.clear(seen, "replacing")
            keys = [e.key for e in new.entries() if e.key != METADATA and not is_partial(e.key)]
            target.copy({key: join(_STORE, key) for key in keys}, lease.check)
            lease.flush(keys)
            lease.replace_root(with_fields(root.document, state="replacing", run=lease.run))
        lease.delete(join(REPLACEMENT, e.key) for e in target.child(REPLACEMENT).entries())
        target.remove_empty_folders()
        lease.replace_root(with_fields(root.document, state="finished", run=None))
    refresh_groups_above(target)
