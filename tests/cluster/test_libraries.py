"""Ray's libraries, for real. Ray Data is tested through its example."""

import asyncio
import threading
import time

import coordinator
from tests.support.jobs import burn, rest, wait_for
from tests.support.trees import samples_in, share


def test_serve_has_a_vertex_per_deployment_and_a_subtask_per_replica():
    from ray import serve

    @serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 0})
    class Ranker:
        def __call__(self):
            rank_slowly()

    def rank_slowly():
        time.sleep(0.05)

    @serve.deployment(ray_actor_options={"num_cpus": 0})
    class Front:
        def __init__(self, ranker):
            self.ranker = ranker

        async def __call__(self):
            burn(0.01)
            await self.ask_ranker()

        async def ask_ranker(self):
            await self.ranker.remote()
            await asyncio.sleep(0.05)

    serve.start(proxy_location="Disabled")
    handle = serve.run(Front.bind(Ranker.bind()), route_prefix=None)
    try:
        with coordinator.record() as recording:
            for _ in range(10):
                for response in [handle.remote() for _ in range(5)]:
                    response.result()
        by_name = coordinator.profile_task("ranker", max=2)
    finally:
        serve.shutdown()
    profile = recording.profile

    replicas = profile.vertices["Ranker"].subtasks
    assert [replica.label.partition("#")[0] for replica in replicas] == ["Ranker", "Ranker"]
    assert all(samples_in(profile.flame("Ranker", replica.index), "rank_slowly") > 5 for replica in replicas)
    assert len(profile.vertices["Front"].subtasks) == 1
    assert samples_in(profile.flame("Front"), "burn") > 5
    assert samples_in(profile.flame("Front", view="awaiting"), "ask_ranker") > 5
    assert by_name.title == "vertex Ranker"


def while_running(fit, gate, arrivals, look):
    thread = threading.Thread(target=fit)
    thread.start()
    try:
        gate.wait_for_arrivals(arrivals)
        return look()
    finally:
        gate.open()
        thread.join()


def test_train_has_a_vertex_per_training_function_and_labels_by_rank(gate, tmp_path):
    from ray.train import RunConfig, ScalingConfig, get_context
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def lead():
        rest(gate)

    def train_loop():
        lead() if get_context().get_world_rank() == 0 else rest(gate)

    trainer = DataParallelTrainer(
        train_loop,
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(tmp_path)),
    )
    profile = while_running(trainer.fit, gate, 2, lambda: coordinator.profile_task("train_loop", max=20))

    assert list(profile.vertices) == ["train_loop"]
    assert [subtask.label for subtask in profile.vertices["train_loop"].subtasks] == ["rank 0", "rank 1"]
    assert share(profile.flame("train_loop", 0), "lead") > 0.8
    assert samples_in(profile.flame("train_loop", 1), "lead") == 0


def test_tune_has_a_vertex_per_function_and_labels_by_trial(gate, tmp_path, http):
    from ray import tune

    def objective(config):
        rest(gate)

    def look():
        wait_for(lambda: "objective" in str(http.get("api/targets")))
        return coordinator.profile_task("objective", max=20)

    run_config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    tuner = tune.Tuner(objective, param_space={"rate": tune.grid_search([1, 2])}, run_config=run_config)
    profile = while_running(tuner.fit, gate, 2, look)

    labels = [subtask.label for subtask in profile.vertices["objective"].subtasks]
    assert [(label[:10], label[-5:]) for label in labels] == [
        ("objective_", "00000"),
        ("objective_", "00001"),
    ]
    assert share(profile.flame("objective"), "rest") > 0.9
