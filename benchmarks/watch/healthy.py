"""The casebook's healthy jobs: recorded under the watch, and then replayed for hours on a fake clock."""

import math
import pickle
import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import coordinator
from benchmarks.casebook.case import all_cases
from benchmarks.casebook.running import end_serve
from benchmarks.report import Report
from benchmarks.watch.cluster import Tape, all_running, watched_cluster
from coordinator.head.history import stretch_format
from coordinator.head.history.choice import of_job
from coordinator.head.history.database import Database
from coordinator.head.history.look_back import as_profile
from coordinator.head.history.store import Store
from coordinator.head.history.stretch import Stretch, floor_to
from coordinator.head.history.thinning import LEVELS
from coordinator.head.rounds.numbering import Numbering
from coordinator.head.watch.detector import Detector
from coordinator.head.watch.inquiry import recall
from coordinator.head.watch.sightings import Moment, as_moment
from rayflame_workers.protocol import BATCH_SECONDS

TRAINING, RANKS = "even_ranks", 2
SECONDS, TRAINING_SECONDS = 24, LEVELS[2].seconds
JOBS_AT_ONCE = 4
JOB_HOURS = 100
PIECE_MOMENTS = (2, 8)


class Recording(NamedTuple):
    start: float
    seconds: float
    bodies: list[bytes]
    incidents: list[str]  # that were opened while it ran

    def stretches(self) -> list[Stretch]:
        return list(map(stretch_format.decode, self.bodies))


def record(folder: Path) -> None:
    """Those that the folder lacks, several side by side. Their load on each other makes them uneven."""
    healthy = [each for each in all_cases().values() if not (each.kinds or each.gpus)]
    cases = [each for each in healthy if not (folder / each.name).exists()]
    # Beside other jobs that start, Serve gives up on its own proxy.
    alone = [each for each in cases if each.name == TRAINING or each.load]
    others = [each for each in cases if each not in alone]
    waves = [[each] for each in alone]
    waves += [others[at : at + JOBS_AT_ONCE] for at in range(0, len(others), JOBS_AT_ONCE)]
    if not cases:
        return
    with watched_cluster(cpus=3 * JOBS_AT_ONCE) as history:
        for wave in waves:
            seconds, tape = TRAINING_SECONDS if wave[0].name == TRAINING else SECONDS, Tape()
            with all_running(wave) as running, tape.recording(history):
                start = floor_to(time.time(), BATCH_SECONDS)
                time.sleep(seconds + 2 * BATCH_SECONDS)
                incidents = coordinator.incidents()
            end_serve()
            stretches = [
                each for each in tape.stretches() if start < each.end <= start + seconds + BATCH_SECONDS
            ]
            for name, job in running.items():
                bodies = [stretch_format.encode(of_job(each, job.id)) for each in stretches]
                own = [str(each) for each in incidents if each.job_id == job.id]
                (folder / name).write_bytes(pickle.dumps(Recording(start, seconds, bodies, own)))


def false_incidents(report: Report, folder: Path) -> None:
    """Every suspicion counts, although the closer look that follows it may have dismissed it."""
    recordings = {path.name: pickle.loads(path.read_bytes()) for path in sorted(folder.iterdir())}
    hours = math.ceil(JOB_HOURS / len(recordings))
    with ProcessPoolExecutor() as pool:
        replayed = list(pool.map(_suspicions, recordings.values(), [hours] * len(recordings)))
    for (name, recording), found in zip(recordings.items(), replayed, strict=True):
        for each in (*recording.incidents, *found[:2]):
            print(f"FALSE  {name} ({len(found)} in replay): {each}")
    note = f"{len(recordings)} jobs"
    report.figure(
        "Incidents while recording", sum(len(r.incidents) for r in recordings.values()), "", 0, note
    )
    rate = 100 * sum(map(len, replayed)) / (hours * len(recordings))
    report.figure("False incidents per 100 job-hours", rate, "", 1, f"{hours} hours of each")


def disk(report: Report, folder: Path) -> None:
    """The recording is thinned to each level, up to the one whose stretches are as long as it is."""
    recording = pickle.loads((folder / TRAINING).read_bytes())
    stretches, rates = recording.stretches(), []
    hours = RANKS * sum(end - start for each in stretches for start, end in each.watched) / 3600
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Database(Path(scratch)), "", math.inf, math.inf)
        store.add(stretches)
        for level in LEVELS[:3]:
            while store.thin(stretches[-1].end + level.age + level.seconds):
                pass
            with store.database.reading() as link:
                [(size,)] = link.execute("SELECT sum(length(body) + length(outline)) FROM stretches")
            rates.append(size / 1e6 / hours)
            most = 0.3 if level is LEVELS[2] else None
            report.figure(f"Disk per worker-hour, after {level.age:g} s", rates[-1], "MB", most)


def _suspicions(recording: Recording, hours: int) -> list[str]:
    detector, found, held = Detector(), [], set()
    for moment in islice(_replayed(recording), round(hours * 3600 / BATCH_SECONDS)):
        now = {each.kind: each for each in detector.observe(moment)}
        found += [
            each.alarm.message if each.alarm else kind for kind, each in now.items() if kind not in held
        ]
        held = set(now)
    return found


def _replayed(recording: Recording) -> Iterator[Moment]:
    """Random pieces of it, without end. A call that does not last throughout is a new one in each piece."""
    stretches, rng, moments = recording.stretches(), random.Random(0), []
    for number in range(1, int(recording.seconds / BATCH_SECONDS) - 1):
        start = recording.start + number * BATCH_SECONDS
        span = start, start + BATCH_SECONDS
        moments.append(as_moment(as_profile(recall(stretches, *span), *span, Numbering())))
    lasting = set.intersection(*({each.who.key for each in moment.sightings} for moment in moments))
    now = recording.start
    for piece in count():
        length = rng.randint(*PIECE_MOMENTS)
        for moment in moments[rng.randint(0, len(moments) - length) :][:length]:
            sightings = [
                replace(
                    each,
                    who=each.who
                    if each.who.key in lasting
                    else each.who._replace(key=f"{each.who.key}/{piece}"),
                    slots={at - moment.start + now: lines for at, lines in each.slots.items()},
                )
                for each in moment.sightings
            ]
            yield Moment(now, now + BATCH_SECONDS, moment.spacing, sightings)
            now += BATCH_SECONDS
