"""What an agent leaves out of a batch."""

from rayflame_workers.attribution.traces import activity_of
from rayflame_workers.cpython import Code, Stack
from rayflame_workers.sampling.batches import without_library_waits

POLL = Code("get_next", "/v/site-packages/ray/train/_internal/session.py", 1, "ray.train._internal.session")
TRAIN = Code("train", "/work/job.py", 1, "job")
WAIT = Code("Condition.wait", "/usr/lib/python3.12/threading.py", 1, "threading")


def key(*codes):
    return activity_of(Stack(tuple((code, 2) for code in codes))), 0, 0


def test_one_busy_sample_of_a_polling_library_does_not_bring_its_waits_along():
    kept = {key(POLL): [1, 50], key(POLL, TRAIN, WAIT): [3, 150]}
    assert without_library_waits({key(POLL, WAIT): [19, 950], **kept}) == kept
