"""Before a resume, finds which finished blocks are still right, at the least cost that proves it.

A block needs nothing if its input objects are provably the same, and its inputs are read again if
they are not. Where the record cannot show that the steps are the same, it is computed again.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from distlin._core.operation import Array
from distlin._io.target.failures import BY_DASK, STOPPED, Note, encode_note
from distlin._io.target.ledger import Ledger
from distlin._jobs.identity.comparing import Resumption
from distlin._jobs.planning.plan import JobPlan
from distlin._jobs.planning.target import WriteMode
from distlin._jobs.running.actions import BlockChecker, Finding, VisibilityCheck, Work, make_orders
from distlin._jobs.running.execute import execute
from distlin._jobs.running.stamps import Stamps, take_stamps
from distlin._jobs.running.tasks import build_tasks
from distlin._jobs.watching.progress import Progress, announce

_UPDATE = "use update to compute again the blocks that read what has changed"
_AS_IT_WAS = "run the job as it was"


@dataclass
class Checked:
    """The ledger as it should be.

    Attributes:
        done: The finished blocks that are right.
        notes: Their notes by key, with the content of those that are not stored yet.
        stamps: Those of the inputs as they are now.
    """

    done: Array
    rows: Array
    stamps: Stamps
    notes: dict[str, bytes | None] = field(default_factory=dict)


def check_blocks(plan: JobPlan, progress: Progress, trusts_inputs: bool = False) -> Checked:
    """Raises RefusedError if the finished blocks are not those of this job."""
    ledger, request = plan.ledger, plan.request
    stamps = take_stamps(request.graph, request.identity, plan.manifest.outputs)
    checked = Checked(ledger.done.copy(), ledger.rows.copy(), stamps)
    if not (plan.earlier and ledger.blocks_done):
        if plan.earlier and plan.has_new_shapes:
            plan.earlier.resumption.check_has_same_inputs()
        return checked
    resumption = plan.earlier.resumption
    is_same = trusts_inputs | _is_stamped(ledger, stamps)
    to_read, to_compute = _least_work(plan, ledger.done & ~is_same)

    is_unchecked = request.mode.resume == "unchecked" and not resumption.is_edited
    reason = resumption.doubt
    if resumption.has_grown and (reason or resumption.is_edited):
        reason = "one of its steps depends on the length of an input that has grown"
    elif resumption.is_edited:
        reason = "a step, or a constant in it, has changed"
    elif ledger.has_notes_by_dask:
        reason = reason or "it has failures in an operation that Dask runs, which are counted anew"
    if is_unchecked:
        is_hidden = any(step.opened or step.foreign for step in request.graph.opaque_steps)
        if resumption.changed_input and (to_compute.any() or is_hidden):
            raise resumption.refusal(resumption.changed_input)
        to_compute[...] = False
    elif reason:
        to_compute = ledger.done
        _announce_comparison(plan, reason)

    to_check = to_read | to_compute | (ledger.done & ~ledger.rows["is_flushed"])
    findings = _inspect(plan, resumption, to_check, to_read, to_compute, is_same, progress)
    is_recounted = bool(reason) and not is_unchecked
    notes: dict[int | str, dict[str, bytes | None]] = defaultdict(dict)
    for note in ledger.notes:
        if note.owner != STOPPED and not (is_recounted and note.owner == BY_DASK):
            is_computed = isinstance(note.owner, int) and to_compute[note.owner]
            notes[note.owner] |= {} if is_computed else _carried(note, plan)
    for found in findings:
        notes[BY_DASK if found.number is None else found.number] |= found.notes or {}
        if found.number is not None:
            checked.done[found.number] = found.is_right
            checked.rows[["read", "machine"]][found.number] = found.read, found.machine
    if request.mode.update:
        _check_is_an_update(resumption, checked, findings if is_recounted else [])

    # A stamp is kept only for a block whose inputs have been seen to be the same.
    checked.rows["stamp"] = np.where(is_same | to_read | to_compute, stamps.now, 0)
    for owner, own in notes.items():
        if checked.done[owner] if isinstance(owner, int) else checked.done.any():
            checked.notes |= own
    return checked


def check_inputs_again(plan: JobPlan, stamps: Stamps, progress: Progress) -> None:
    """Raises RefusedError unless each block was computed from what its inputs hold now."""
    unsure = ~_is_stamped(plan.ledger, stamps)
    to_read, to_compute = _least_work(plan, unsure)
    once_more = replace(plan, request=replace(plan.request, mode=WriteMode(resume=True)))
    is_same = np.zeros_like(unsure)
    _inspect(once_more, Resumption(""), unsure, to_read, to_compute, is_same, progress)


def _is_stamped(ledger: Ledger, stamps: Stamps) -> Array:
    return np.asarray((stamps.now != 0) & (ledger.rows["stamp"] == stamps.now))


def _least_work(plan: JobPlan, unsure: Array) -> tuple[Array, Array]:
    """Of the blocks whose inputs may have changed, those to read and those to compute."""
    is_readable = np.zeros_like(unsure)
    for blocks, span in plan.ledger.numbering.spans.items():
        recipe = plan.fused[blocks].recipe
        is_comparable = plan.ledger.rows["read"][span] >> 32 == recipe.reads_digest
        is_readable[span] = is_comparable & recipe.reads_all_inputs
    return unsure & is_readable, unsure & ~is_readable


def _inspect(
    plan: JobPlan,
    resumption: Resumption,
    chosen: Array,
    to_read: Array,
    to_compute: Array,
    is_same: Array,
    progress: Progress,
) -> list[Finding]:
    if not chosen.any():
        return []
    ledger, is_unflushed = plan.ledger, ~plan.ledger.rows["is_flushed"]
    notes = np.empty(len(chosen), object)
    notes.fill(())
    notes[~is_unflushed] = None
    for note in ledger.notes:
        if isinstance(note.owner, int) and is_unflushed[note.owner]:
            notes[note.owner] = (*notes[note.owner], note.key)
    work = np.select([to_compute, to_read], [Work.COMPUTE, Work.READ], Work.NOTHING).astype("u1")
    read, machine = ledger.rows["read"], ledger.rows["machine"]
    orders = make_orders(chosen, work=work, read=read, machine=machine, same=is_same, notes=notes)
    checker = BlockChecker(
        plan.target,
        VisibilityCheck(None, plan.request.identity.opened),
        plan.manifest.ledger_folder,
        plan.blocking,
        resumption,
        plan.request.mode.update,
        *_refusals(plan, resumption),
    )
    return execute(build_tasks(plan, orders, "compare", checker), progress, "checking").findings


def _refusals(plan: JobPlan, resumption: Resumption) -> tuple[tuple[str, str], tuple[str, str]]:
    """The reason and the advice if a block's inputs differ, and if its results do."""
    names = [source.name for source, _ in plan.request.identity.fingerprints.values()]
    changed = (
        resumption.changed_input or f"the input {' or '.join(names[:4])} differs in its values"
    )
    can_update = not (plan.request.mode.update or plan.request.graph.opaque_steps)
    advice = _UPDATE if can_update else _AS_IT_WAS
    reason = "now comes out other than it is stored, so a step or an input has changed"
    if resumption.changed_input:
        reason += f" ({changed})"
    if plan.request.graph.opaque_steps and not resumption.is_edited:
        reason += '. If a step is random, resume="unchecked" skips this check'
    is_input = resumption.changed_input and not resumption.is_edited
    return (changed, advice), (reason, advice if is_input else _AS_IT_WAS)


def _announce_comparison(plan: JobPlan, reason: str) -> None:
    advice = ""
    if plan.request.graph.opaque_steps:
        advice = (
            " To avoid this, write that step with dl.vectorize, or store its result first. If "
            'nothing has changed, resume="unchecked" skips the check.'
        )
    blocks = f"the {plan.ledger.blocks_done:,} finished blocks of {plan.name}"
    announce(f"computing {blocks} again to compare them, because {reason}.{advice}")


def _carried(note: Note, plan: JobPlan) -> dict[str, bytes | None]:
    """A note of an old format, or of a smaller batch, is written again under today's key."""
    if note.key.startswith(folder := plan.manifest.ledger_folder) and not plan.has_new_shapes:
        return {note.key: None}
    return {**encode_note(folder, note.owner, note.batch, note.region, note.read())}


def _check_is_an_update(resumption: Resumption, checked: Checked, compared: list[Finding]) -> None:
    """If every block has changed, none of them shows that this is the same job."""
    if checked.done.any() or any(found.agrees for found in compared):
        return
    resumption.check_has_same_inputs()
    reason = "one of its Dask steps has changed" if resumption.is_edited else resumption.doubt
    if reason and not resumption.has_grown:
        raise resumption.refusal(reason)
