"""What a stream sends once."""

import random

import pytest

from rayflame_workers.protocol import BatchPacker, BatchUnpacker, Wait, as_columns
from tests.support.profiles import batch, row, task, trace, track


def batch_of(numbers):
    waits = {number: Wait("tasks", tasks=(task(number + 100).task_id,)) for number in numbers}
    return batch(*[track(task(number), row(trace("f"), wait=waits[number])) for number in numbers])


def test_a_track_and_a_wait_that_go_on_are_sent_once():
    packer = BatchPacker()
    first, second = packer.pack(batch_of([1])), packer.pack(batch_of([2, 1]))
    for task_id in (task(1).task_id.encode(), task(101).task_id.encode()):
        assert task_id in first and task_id not in second


@pytest.mark.parametrize("seed", range(5))
def test_every_batch_of_a_stream_arrives_as_it_was_sent(seed):
    rng, packer, unpacker = random.Random(seed), BatchPacker(), BatchUnpacker()
    for _ in range(20):
        sent = batch_of(rng.choices(range(8), k=rng.randrange(6)))
        assert unpacker.unpack(packer.pack(sent)) == sent


@pytest.mark.parametrize(("largest", "size"), [(0, 1), (255, 1), (256, 2), (65_535, 2), (2**32 - 1, 4)])
def test_a_column_is_as_narrow_as_its_largest_number_allows(largest, size):
    sent = batch()._replace(rows=as_columns([(0, 1, 2, 0, 3, largest), (1, 0, 0, 0, 0, 0)]))
    *_, samples, micros = BatchUnpacker().unpack(BatchPacker().pack(sent)).rows
    assert (list(micros), micros.itemsize, samples.itemsize) == ([largest, 0], size, 1)
