"""Jobs with thousands of tasks. Their records slow down every later request, so these tests run last."""

import time

import ray

import coordinator
from tests.cluster.test_attribution import only_subtask
from tests.support.jobs import left, rest, right
from tests.support.trees import samples_in


def test_thousands_of_short_tasks_on_the_same_workers():
    @ray.remote(num_cpus=0, resources={"node1": 20})
    def first():
        left(time.sleep, 0.02)

    @ray.remote(num_cpus=0, resources={"node1": 20})
    def second():
        right(time.sleep, 0.02)

    ray.get([task.remote() for _ in range(50) for task in (first, second)])
    with coordinator.record() as recording:
        refs = [task.remote() for _ in range(1000) for task in (first, second)]
        ray.get(refs)
    profile = recording.profile

    known = profile.vertices["first"].samples + profile.vertices["second"].samples
    unknown = profile.vertices["(unattributed)"].samples if "(unattributed)" in profile.vertices else 0
    assert known > 1000
    assert known / (known + unknown) >= 0.95
    assert (
        samples_in(profile.flame("first"), "right") + samples_in(profile.flame("second"), "left")
        < known / 100
    )
    for name, own in (("first", refs[::2]), ("second", refs[1::2])):
        subtasks = profile.vertices[name].subtasks
        assert {subtask.task_id for subtask in subtasks} <= {ref.task_id().hex() for ref in own}
        assert {attempt.outcome for subtask in subtasks for attempt in subtask.attempts} == {"finished"}
        assert [subtask.index for subtask in subtasks] == list(range(len(subtasks)))


def test_a_long_task_is_found_after_15_000_finished_ones(gate):
    @ray.remote
    class Quick:
        def nothing(self):
            pass

    ref = ray.remote(rest).remote(gate)
    quick = Quick.remote()
    gate.wait_for_arrivals(1)
    ray.get([quick.nothing.remote() for _ in range(15_000)])

    for target in ("rest", ref.task_id().hex()[:12].upper()):
        assert only_subtask(coordinator.profile_task(target, max=5), "rest").task_id == ref.task_id().hex()
