"""Carries a plan out: takes the target, runs the unfinished blocks, and declares it finished."""

import json
import time
import uuid
from dataclasses import dataclass, replace

from distlin._core.errors import StoreError
from distlin._core.status import Status
from distlin._io.codecs import Json
from distlin._io.errors import reported
from distlin._io.lease import WriteLease, with_manifest
from distlin._io.manifest import ATTRIBUTE, MEMBER
from distlin._io.nodes import METADATA, encode_json
from distlin._io.places.objects import join
from distlin._io.progress import read_progress
from distlin._jobs.block_task import VisibilityCheck
from distlin._jobs.events import BlockReport, JobSummary
from distlin._jobs.fusion import task_graph
from distlin._jobs.plan import Plan


@dataclass(frozen=True)
class StoreReport:
    """What `store` did.

    Attributes:
        blocks_computed: The blocks that this call computed; an earlier one did the rest.
        failures: How many matrices have each failing status, over the whole store, in the outputs
            named `status` or `*_status`.
        matrices_computed: The matrices in the blocks that this call computed.
        bytes_written: The size of the chunks that this call wrote.
    """

    target: str
    blocks_total: int
    blocks_computed: int
    seconds: float
    failures: dict[Status, int]
    matrices_computed: int
    bytes_written: int


class Job:
    """One run of a plan. `began` is the time by `perf_counter` when planning began."""

    def __init__(self, plan: Plan, began: float) -> None:
        self.plan, self.began = plan, began
        self.hold = WriteLease(plan.target, uuid.uuid4().hex, plan.record.job)
        self._labels = _label_objects(plan)
        self._root = plan.root or _root(plan, self._labels)

    @property
    def is_finished(self) -> bool:
        progress = self.plan.progress
        return (
            self.plan.record.state == "finished"
            and progress.blocks_done == progress.blocks_total
            and progress.others >= self._labels.keys()
        )

    def run(self, progress: bool | None) -> StoreReport:
        if self.is_finished:
            return self._report([], self.plan.record.failures)
        self.start()
        return self.complete(progress)

    def start(self) -> None:
        """Takes the target, and writes everything but the outputs' chunks."""
        plan, hold = self.plan, self.hold
        record = replace(plan.record, state="unfinished", run=hold.run, failures={})
        root = with_manifest(self._root, record)
        if plan.action == "create":
            hold.create(root)
        elif plan.action == "replace":
            hold.clear(plan.seen)
            hold.replace_root(root)
        else:
            hold.take_over(root, plan.seen)
        # An earlier run may have been writing until this moment.
        found = read_progress(plan.target, record.outputs.values())
        with reported(f"tidy {plan.target.name}"):
            plan.target.delete(found.litter)
        hold.put({key: [data] for key, data in self._labels.items() if key not in found.others})
        self.plan = replace(plan, progress=found)

    def complete(self, progress: bool | None) -> StoreReport:
        # This imports distributed, which takes a second that other uses of distlin can save.
        from distlin._jobs.execute import execute

        plan, summary = self.plan, self._summary()
        probe = VisibilityCheck(self.hold, plan.lineage.sources)
        name = f"{(summary.operations or ('copy',))[-1]}-store-{summary.id}"
        graph, keys = task_graph(plan.fused, plan.progress, probe, name)
        if not keys:
            return self._report([], self._finish())
        with execute(graph, keys, summary, progress, probe) as reports:
            return self._report(reports, self._finish())

    def _finish(self) -> dict[Status, int]:
        """Trusts no task's word: the store is finished when this process sees every chunk."""
        plan = self.plan
        found = read_progress(plan.target, plan.record.outputs.values())
        if missing := found.blocks_total - found.blocks_done:
            self.hold.check()
            raise StoreError(
                f"{plan.target.name} still lacks {missing} of {found.blocks_total} blocks; the "
                "client and all workers need to share that storage"
            )
        for source, before in plan.lineage.sources:
            if source.fingerprint() != before:
                raise StoreError(
                    f"the input {source.name} changed while the job ran, so {plan.target.name} "
                    "stays unfinished; run the job again with overwrite"
                )
        with reported(f"tidy {plan.target.name}"):
            self.hold.check()
            plan.target.delete(found.litter)  # from workers that died
        record = replace(plan.record, state="finished", run=None, failures=found.failures)
        self.hold.replace_root(with_manifest(self._root, record))
        return found.failures

    def _summary(self) -> JobSummary:
        plan = self.plan
        return JobSummary(
            id=self.hold.run,
            operations=tuple(step["name"] for step in plan.record.operations),
            sources=tuple(dict.fromkeys(source.name for source, _ in plan.lineage.sources)),
            target=plan.target.name,
            blocks_total=plan.progress.blocks_total,
            blocks_done=plan.progress.blocks_done,
            matrices=plan.matrices,
            bytes=sum(output.nbytes for output in plan.record.outputs.values()),
        )

    def _report(self, blocks: list[BlockReport], failures: dict[Status, int]) -> StoreReport:
        return StoreReport(
            target=self.plan.target.name,
            blocks_total=self.plan.progress.blocks_total,
            blocks_computed=len(blocks),
            seconds=time.perf_counter() - self.began,
            failures=failures,
            matrices_computed=sum(block.matrices for block in blocks),
            bytes_written=sum(block.bytes_written for block in blocks),
        )


def _label_objects(plan: Plan) -> dict[str, bytes]:
    """The metadata of a group's members, and the chunks of its coordinates."""
    results = plan.results
    if not results.is_group:
        return {}
    objects = {}
    for name, output in plan.record.outputs.items():
        attributes = {**results.attributes.get(name, {}), ATTRIBUTE: MEMBER}
        attributes.pop("coordinates", None)
        if labels := _auxiliary_coordinates(plan, set(output.dims)):
            attributes["coordinates"] = " ".join(labels)
        objects[join(name, METADATA)] = encode_json(output.document(attributes))
    for name, coordinate in results.coordinates.items():
        marked = replace(coordinate, attributes={**coordinate.attributes, ATTRIBUTE: MEMBER})
        objects.update({join(name, key): data for key, data in marked.encode().items()})
    return objects


def _auxiliary_coordinates(plan: Plan, dims: set[str] | None) -> list[str]:
    """Those that xarray recognises only if an attribute names them. None means any dimensions."""
    return [
        name
        for name, coordinate in plan.results.coordinates.items()
        if coordinate.dims != (name,) and (dims is None or dims >= set(coordinate.dims))
    ]


def _root(plan: Plan, labels: dict[str, bytes]) -> Json:
    results = plan.results
    if not results.is_group:
        ((name, output),) = plan.record.outputs.items()
        return output.document(results.attributes.get(name, {}))
    attributes = dict(results.group_attributes)
    if auxiliary := _auxiliary_coordinates(plan, None):
        attributes["coordinates"] = " ".join(auxiliary)
    members = (*plan.record.outputs, *results.coordinates)
    # xarray warns without this copy. It cannot go stale, as members' metadata never changes.
    copies = {name: json.loads(labels[join(name, METADATA)]) for name in members}
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes,
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": copies},
    }
