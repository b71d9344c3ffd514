"""A script as the detector would see it, without the head around it, which is many times as fast."""

from functools import cache
from itertools import count

from coordinator.head.watch.sightings import Moment, Sighting, Who, sight
from rayflame_workers.protocol import AWAITING, BATCH_SECONDS, ON_CPU, SLOT_SECONDS, SampleRequest, Selection
from tests.support import profiles
from tests.support.simulated.scripts import Script, ticks_between

_REQUEST = SampleRequest("", "", Selection(), 0.1, None)


@cache
def _line(trace):
    only = profiles.profile(profiles.batch(profiles.track(profiles.task(0), profiles.row(trace))))
    ((line,),) = sight(only)[0].slots.values()
    return line


def moments(steps, start=1000.0):
    """Without end. All of the script must run on node 0."""
    script, interval = Script(steps, start), _REQUEST.interval
    for since in count(start, BATCH_SECONDS):
        until = since + BATCH_SECONDS
        rows, cpu, _ = script.sample(0, _REQUEST, ticks_between(_REQUEST, 0, since, until), 0, since, until)
        sightings = []
        for track, own in rows.items():
            work, is_helper = track.work, track.role != "task"
            key = f"{work.task_id}:{track.tid}"
            whose = work.subtask_key, work.label, work.task_id, work.actor_id, profiles.NODE
            sighting = Sighting(Who(key, work.job_id, work.vertex, work.kind, is_helper, *whose))
            sighting.cpu_seconds = cpu[track]
            for (trace, state, slot, wait), samples in own.items():
                sighting.slots[slot * SLOT_SECONDS][_line(trace)] += samples
                sighting.seconds += samples * interval
                sighting.at_work += samples * interval * (state & ON_CPU)
                sighting.is_suspended = bool(state & AWAITING)
                sighting.wait = wait if wait.kind else sighting.wait
            sightings.append(sighting)
        yield Moment(since, until, interval, sightings)
