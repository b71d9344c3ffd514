"""A reply that is parsed in pieces holds what it holds when parsed whole."""

import random

import pytest
from ray.core.generated.gcs_service_pb2 import GetTaskEventsReply

from rayflame_workers.ray_private.wire import in_pieces
from tests.support.simulated.gcs import task_event

UNKNOWN_FIXED_FIELDS = b"\xf9\x07" + bytes(8) + b"\xfd\x07" + bytes(4)


@pytest.mark.parametrize("seed", range(20))
def test_the_pieces_of_a_reply_add_up_to_it(seed):
    rng = random.Random(seed)
    events = [
        task_event(f"{number:048x}", "f" * rng.choice([1, 100, 20_000]), RUNNING=1.0)
        for number in range(rng.randrange(30))
    ]
    whole = GetTaskEventsReply(events_by_task=events, num_truncated=rng.choice([0, 1, 10**9]))
    message, size = UNKNOWN_FIXED_FIELDS + whole.SerializeToString(), rng.choice([1, 500, 50_000])

    pieces = list(in_pieces(message, size))

    parsed = list(map(GetTaskEventsReply.FromString, pieces))
    assert b"".join(pieces) == message
    assert [event for each in parsed for event in each.events_by_task] == events
    assert sum(each.num_truncated for each in parsed) == whole.num_truncated
    assert all(sum(event.ByteSize() for event in each.events_by_task[:-1]) < size for each in parsed)
