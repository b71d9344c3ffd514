"""What an agent leaves out of a batch."""

from dataclasses import replace

import pytest

from rayflame_workers.attribution.traces import activity_of
from rayflame_workers.cpython import UNREADABLE, Code, ReadError, RunState, Stack
from rayflame_workers.cpython.stacks import MAX_DEPTH
from rayflame_workers.protocol import STATE_UNKNOWN
from rayflame_workers.sampling.batches import without_library_waits
from tests.workers.sampling.node import Node, call_of

POLL = Code("get_next", "/v/site-packages/ray/train/_internal/session.py", 1, "ray.train._internal.session")
TRAIN = Code("train", "/work/job.py", 1, "job")
WAIT = Code("Condition.wait", "/usr/lib/python3.12/threading.py", 1, "threading")


def key(*codes):
    return activity_of(Stack(tuple((code, 2) for code in codes))), 0, 0


def test_one_busy_sample_of_a_polling_library_does_not_bring_its_waits_along():
    kept = {key(POLL): [1, 50], key(POLL, TRAIN, WAIT): [3, 150]}
    assert without_library_waits({key(POLL, WAIT): [19, 950], **kept}) == kept


def sampled(**fields):
    node = Node(1, read_seconds=1e-4)
    reader = node.processes.all[0].reader
    reader.threads = [replace(reader.threads[0], **fields)]
    reader.read = lambda: reader.threads
    result = node.begin(0.05, 20)
    node.run()
    return result


@pytest.mark.parametrize(
    ("state", "bits", "waiting"), [(RunState.SLEEPING, 0, 1), (RunState.UNKNOWN, STATE_UNKNOWN, 0)]
)
def test_an_unknown_run_state_is_not_sleep(state, bits, waiting):
    (batch,) = sampled(state=state).batches
    assert set(batch.rows[1]) == {bits}
    assert batch.tracks[0].waiting == pytest.approx(waiting, abs=0.001)


def test_a_stack_that_is_cut_for_its_depth_is_a_problem():
    assert sampled(stack=Stack(((TRAIN, 2),) * MAX_DEPTH)).problems == {}
    assert sampled(stack=Stack(((TRAIN, 2),) * MAX_DEPTH, cut=True)).problems.keys() == {"stacks_cut"}


def test_an_unreadable_stack_keeps_its_time_and_its_task_and_is_a_problem():
    result = sampled(stack=UNREADABLE)
    assert result.seconds == {(call_of(0).task_id, "[stack not readable]"): pytest.approx(1, abs=0.001)}
    assert result.problems.keys() == {"stacks_unreadable"}


@pytest.mark.parametrize(
    ("later_call", "gap_seconds", "owner"),
    [(0, 3, call_of(0).task_id), (1, 3, None), (0, 9, None)],
    ids=["the same call goes on", "another call follows", "no read follows"],
)
def test_the_time_of_failed_reads_is_named_and_goes_only_to_a_call_that_spans_it(
    later_call, gap_seconds, owner
):
    node = Node(1, read_seconds=1e-4)
    reader = node.processes.all[0].reader
    result, read = node.begin(0.05, 100), reader.read

    def fail():
        raise ReadError

    node.run(1)
    reader.read = fail
    node.run(gap_seconds)
    reader.read, reader.threads[0].tag = read, call_of(0, later_call)
    node.run()
    assert result.samples.total() == 100
    assert result.seconds[owner, "[stack not readable]"] == pytest.approx(min(gap_seconds, 4), abs=0.1)
