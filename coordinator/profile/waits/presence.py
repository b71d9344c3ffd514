"""Who was there in each step of the window, and what each row's thread was waiting for."""

from __future__ import annotations

import math
from enum import IntEnum
from functools import cached_property

import numpy as np

from coordinator.profile.columns import Array, Rows
from coordinator.profile.model import ProfileData
from coordinator.profile.places import Place, Wait
from rayflame_workers import protocol
from rayflame_workers.protocol import AWAITING, ON_CPU, SLOT_SECONDS, WANTS_GIL
from rayflame_workers.ray_private import names

_MOST_CELLS = 2**21  # tracks times steps; past that the steps are longer
_AS_LITTLE = 0.15  # of a step: peers that wait within this of the least are all the last to arrive
PARKED = 0.9  # of a call's time


class Lead(IntEnum):
    """Where a row's time goes next."""

    NOWHERE = 0
    TASKS = 1
    HELPERS = 2  # children or threads
    DEPLOYMENT = 3
    JOB = 4  # to the job's work, with no reference to say which
    DATA = 5  # to Ray Data's operators
    COLLECTOR = 6  # to the garbage collector, if that has the GIL
    PEERS = 7
    CHILDREN = 8  # with nothing to say which
    COROUTINES = 9  # of the same event loop
    TRIALS = 10  # to the workers of Ray Train or Tune
    QUEUE = 11  # to whoever may be at its other end
    LOCK = 12  # to the other calls in its process, one of which may hold it


class Lens(IntEnum):
    """The rows of a track that time can go to."""

    ALL = 0  # but for Ray's suspended coroutines, which only wait for the user's
    WORK = 1  # the user's code and Ray's chores for it, unless it waits for input or for other tasks
    COLLECTOR = 2
    LEAVES = 3  # suspended or not, but not waiting for other coroutines
    UNLOCKED = 4  # the user's code, unless it waits for input or for a lock


# By lead.
_TO_HELPERS = np.isin(list(Lead), (Lead.HELPERS, Lead.CHILDREN))
_TO_OTHERS = np.isin(
    list(Lead), (Lead.TASKS, Lead.DEPLOYMENT, Lead.JOB, Lead.DATA, Lead.COROUTINES, Lead.TRIALS, Lead.QUEUE)
)
_LOCKS = ("threading.py", "asyncio/locks.py")
_QUEUES = ("queue.py", "asyncio/queues.py", names.QUEUE_GET[0])
_PARENTS = ("torch/utils/data/", "multiprocessing/", "subprocess.py")  # these wait for children
_LEADS = {
    "tasks": Lead.TASKS,
    "child": Lead.HELPERS,
    "thread": Lead.HELPERS,
    "deployment": Lead.DEPLOYMENT,
    "coroutines": Lead.COROUTINES,
}


class Presence:
    def __init__(self, profile: ProfileData) -> None:
        self.profile = profile
        self.owners = owners = profile.owners
        # A step must hold a sample or two of every node, also of one that has lowered its rate.
        spacing = max([profile.interval, *(1 / node.rate for node in profile.nodes.values() if node.rate)])
        window = max(profile.seconds, profile.interval)
        least = max(2 * spacing, window * len(owners.tracks) / _MOST_CELLS)
        step = profile.bucket_seconds * math.ceil(least / profile.bucket_seconds)
        self.slots = round(step / SLOT_SECONDS)  # in a step
        edges = np.r_[np.arange(max(round(window / step), 1)) * step, window]
        self.micros = np.diff(edges) * 1e6  # of each step
        self.steps = len(self.micros)
        waits, places = profile.columns.waits, profile.places
        self._wait_leads = np.array([_lead_seen(wait) for wait in waits], np.int8)
        self._collects = np.array([wait.kind == "gc" for wait in waits])
        self._on_channel = np.array([wait.kind == "channel" for wait in waits])
        self._is_vague = np.array(list(map(_is_vague, waits)))
        self._place_leads = places.by_stack(_lead_of, np.int8)
        self._on_lock = np.array([wait.kind == "lock" and not wait.timed for wait in waits])
        self._calls_c = places.by_stack(lambda place: place.is_own and not place.outside)
        self._place_leads[_serves_datasets(profile)] = Lead.DATA
        # There a wait for a task is for one of Ray's own actors, which only passes on what others make.
        fits = places.by_stack(lambda place: place.call.endswith(".fit"))
        self._is_relayed = np.isin(self._place_leads, (Lead.DATA, Lead.QUEUE))
        self._is_relayed |= fits & (self._place_leads == Lead.TRIALS)
        self._in_pool = places.by_stack(_is_in_pool)
        self._takes_input = places.by_stack(lambda place: place.waits_for() is Wait.INPUT)
        self._holds_callers = places.by_stack(lambda place: place.holds_callers)
        self._meets = places.by_stack(lambda place: place.meets_peers)
        self._reduces = places.by_stack(lambda place: place.reduces)
        chores = np.array(list(map(profile.stacks.is_chore, range(len(places.numbers)))), bool)
        self._is_for_the_user = places.are_own | chores
        self._has_leads = self._wait_leads.any() or self._place_leads.any() or self._on_channel.any()
        self.is_work = owners.is_work
        self._is_operator = np.array([v.kind == "data" for v in profile.vertices.values()], bool)[
            owners.vertex
        ]
        teams: dict[tuple[str, str], int] = {}
        keys = [
            (v.job_id, v.name.rpartition(".")[0] if v.kind == "actor" else k)
            for k, v in profile.vertices.items()
        ]
        self.team = np.array([teams.setdefault(key, len(teams)) for key in keys], np.int64)[owners.vertex]
        # Microseconds, by track and step: in each lens, and then with peers.
        self._sums = np.zeros((len(Lens) + 1, len(owners.tracks) * self.steps), np.float32)
        for tracks, rows in profile.columns.chunks():
            cells = (tracks - tracks[0]) * self.steps + self.step_of(rows)
            masks = [
                *(self.in_lens(tracks, rows, lens) for lens in Lens),
                self.is_with_peers(rows) & self.is_work[tracks],
            ]
            first, size = tracks[0] * self.steps, (tracks[-1] + 1 - tracks[0]) * self.steps
            known: dict[bytes, Array] = {}  # in most jobs, several lenses show the same rows
            for sums, mask in zip(self._sums, masks, strict=True):
                if mask.any():
                    if (key := np.packbits(mask).tobytes()) not in known:
                        known[key] = np.bincount(cells, rows.micros * mask, size)
                    sums[first : first + size] = known[key]
        self._has_meetings = bool(self._sums[-1].any())

    def step_of(self, rows: Rows) -> Array:
        steps: Array = np.minimum(rows.slot.astype(np.int64) // self.slots, self.steps - 1)
        return steps

    def time(self, lens: Array | int, tracks: Array, steps: Array) -> Array:
        """Microseconds."""
        found: Array = self._sums[lens, tracks * self.steps + steps].astype(float)
        return found

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """Each track's first and last step."""
        is_there = self._sums[Lens.ALL].reshape(-1, self.steps) > 0
        return is_there.argmax(axis=1), self.steps - 1 - is_there[:, ::-1].argmax(axis=1)

    def in_lens(self, tracks: Array, rows: Rows, lens: Lens) -> Array:
        if lens is Lens.WORK:
            return self._is_at_work(tracks, rows)
        if lens is Lens.COLLECTOR:
            return self._collects[rows.wait]
        if lens is Lens.UNLOCKED:
            is_free: Array = self.profile.places.are_own[rows.stack] & ~self._takes_input[rows.stack]
            is_free &= ~self._holds_callers[rows.stack] & ~self._is_locked_out(rows)
            return is_free
        chosen: Array = (rows.state != AWAITING) | self.profile.places.are_own[rows.stack]
        if lens is Lens.LEAVES:
            chosen &= self._wait_leads[rows.wait] != Lead.COROUTINES
        return chosen

    def _is_locked_out(self, rows: Rows) -> Array:
        """A thread's lock has no frame, and a coroutine's no system call."""
        is_out: Array = self._on_lock[rows.wait] & self._calls_c[rows.stack]
        is_out |= self._place_leads[rows.stack] == Lead.LOCK
        return is_out

    def _is_at_work(self, tracks: Array, rows: Rows) -> Array:
        is_idle = self._takes_input[rows.stack]
        chosen: Array = self._is_for_the_user[rows.stack]
        chosen &= ~(self._holds_callers[rows.stack] & (rows.state == AWAITING))
        if self._has_leads:
            leads = self.leads(rows)
            has_helpers = _TO_HELPERS[leads] & self.is_work[tracks]
            is_idle &= ~has_helpers
            chosen |= has_helpers & self._is_operator[tracks]  # its actors run the user's code on a thread
            for_others = _TO_OTHERS[leads]
            chosen &= ~for_others | self.is_with_peers(rows)
        chosen &= ~is_idle
        return chosen

    def leads(self, rows: Rows) -> Array:
        """What can be observed goes before what a name suggests. Peers are for `is_early` to say."""
        is_active = rows.state & (ON_CPU | WANTS_GIL) != 0
        leads = np.where(self._is_vague[rows.wait] & ~is_active, self._place_leads[rows.stack], Lead.NOWHERE)
        leads = np.where(self._is_locked_out(rows) & ~is_active, Lead.LOCK, leads)
        leads = np.where(rows.state & WANTS_GIL, Lead.COLLECTOR, leads)
        leads = np.where(self._on_channel[rows.wait], Lead.JOB, leads)
        observed = self._wait_leads[rows.wait]
        is_relayed = (observed == Lead.TASKS) & self._is_relayed[rows.stack]
        is_relayed |= (observed == Lead.HELPERS) & self._in_pool[rows.stack]
        return np.where(is_relayed, self._place_leads[rows.stack], np.where(observed, observed, leads))

    def is_with_peers(self, rows: Rows) -> Array:
        """In a collective or at a barrier, be it asleep or spinning. DDP reduces inside `backward`."""
        reduces = self._reduces[rows.stack] & (rows.state & (ON_CPU | WANTS_GIL) == 0)
        meets: Array = self._meets[rows.stack] | reduces | self._is_meeting[rows.wait]
        return meets

    def is_early(self, tracks: Array, steps: Array) -> Array:
        """Whether a peer waited clearly less for the others in that step, and so kept this one waiting."""
        if not self._has_meetings:
            return np.zeros(len(tracks), bool)
        early: Array = self._early[self._members[tracks], steps]
        return early

    @cached_property
    def _members(self) -> Array:
        """Each track's member of a team: an actor, whichever method it runs, or else a subtask."""
        numbers: dict[tuple[str, str], int] = {}
        keys = [
            (each.actor_id or "", "" if each.actor_id else key + each.key)
            for key, _, each in self.owners.subtasks
        ]
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)[
            self.owners.subtask
        ]

    @cached_property
    def _early(self) -> Array:
        size = int(self._members.max()) + 1
        meeting, working = np.zeros((2, size, self.steps), np.float32)
        np.add.at(meeting, self._members, self._sums[-1].reshape(-1, self.steps))
        np.add.at(
            working, self._members[self.is_work], self._sums[Lens.WORK].reshape(-1, self.steps)[self.is_work]
        )
        teams = np.zeros(size, np.int64)
        teams[self._members[self.is_work]] = self.team[self.is_work]
        least = np.full((int(self.team.max()) + 1, self.steps), np.inf, np.float32)
        np.minimum.at(least, teams, np.where(working > 0, meeting, np.inf))
        early: Array = meeting > least[teams] + _AS_LITTLE * self.micros
        return early

    @cached_property
    def _is_meeting(self) -> Array:
        """By wait: it is for calls that only wait for an event, as an actor that serves as a barrier does."""
        profile = self.profile
        if not (self._holds_callers.any() and any(wait.tasks for wait in profile.columns.waits)):
            return np.zeros(len(profile.columns.waits), bool)
        rows, micros = profile.columns.rows, profile.columns.rows.micros
        is_parked = (
            self._holds_callers[rows.stack] & self._is_vague[rows.wait] & np.isin(rows.state, (0, AWAITING))
        )
        parked = profile.columns.per_track(micros * is_parked) > PARKED * profile.columns.per_track(micros)
        attempts, subtasks = self.owners.attempts, self.owners.subtasks
        calls = {
            attempts[attempt].task_id
            for attempt, subtask in zip(self.owners.attempt[parked], self.owners.subtask[parked], strict=True)
            if attempt >= 0 and subtasks[subtask][2].actor_id
        }
        return np.array([bool(wait.tasks) and calls.issuperset(wait.tasks) for wait in profile.columns.waits])


def _serves_datasets(profile: ProfileData) -> Array:
    """By stack: it is Ray's thread that fetches batches for whoever iterates over a dataset."""
    table = profile.stacks
    frames = {at for at, frame in enumerate(table.frames) if frame.file.startswith(names.BATCH_FETCHING)}
    locations = {at for at, location in enumerate(table.locations) if location.frame in frames}
    found: Array = np.array([not locations.isdisjoint(stack) for stack in table.stacks], bool)
    found &= ~profile.places.are_own
    return found


def _is_in_pool(place: Place) -> bool:
    return place.called_file.startswith(names.POOL_PACKAGE)


def _is_vague(wait: protocol.Wait) -> bool:
    """A socket with no peer's address is local, like the one through which a loader's child sends tensors."""
    is_local = wait.kind == "socket" and not wait.detail
    return is_local or wait.kind in ("", "lock", "sleep", "pipe", "c_call")


def _lead_seen(wait: protocol.Wait) -> Lead:
    return Lead.CHILDREN if wait.kind == "child" and not wait.ids else _LEADS.get(wait.kind, Lead.NOWHERE)


def _lead_of(place: Place) -> Lead:
    """For a thread that is blocked there, with no reference in sight."""
    called = place.called_file
    if called.startswith(names.DATA_PACKAGE):
        return Lead.DATA
    if called.startswith(names.RUNNER_PACKAGES):
        return Lead.TRIALS
    if called in _LOCKS and place.call.endswith(("acquire", "enter__")):
        return Lead.LOCK
    if called in _QUEUES:
        return Lead.QUEUE
    if place.call in ("ray.get", "ray.wait") or _is_in_pool(place):
        return Lead.JOB
    return Lead.CHILDREN if called.startswith(_PARENTS) else Lead.NOWHERE
