import copy
import json

import pytest
from ray import cloudpickle
from ray.runtime_env import RuntimeEnv
from ray.runtime_env.runtime_env import _merge_runtime_env

from coordinator.client.hook_env import runtime_env
from tests.workers.readers.conftest import start  # noqa: F401

FIELD = "worker_process_setup_hook"


def run_without_our_package(start, env):  # noqa: F811
    pickled = cloudpickle.dumps(env[FIELD])
    return start(
        f"""
        import pickle, ray
        sys.modules["coordinator"] = sys.modules["rayflame_workers"] = None
        try:
            pickle.loads({pickled!r})()
        except Exception as error:
            say(type(error).__name__)
        say(*[thread.name for thread in threading.enumerate() if "rayflame" in thread.name])
        """,
        flags=(),
    )


@pytest.mark.parametrize("kind", [dict, RuntimeEnv])
def test_base_is_kept_and_never_changed(kind):
    base = kind(env_vars={"A": "1"}, worker_process_setup_hook="os.getpid")
    before = copy.deepcopy(base)
    env = runtime_env(base)
    assert type(env) is dict
    assert env["env_vars"] == {"A": "1"}
    env["env_vars"]["B"] = "as ray.init does"
    assert base == before


@pytest.mark.parametrize("base", [None, {FIELD: print}, {FIELD: "rayflame_workers.hook.install"}])
def test_applying_it_twice_is_harmless(base):
    once = runtime_env(base)
    assert runtime_env(once) == once


@pytest.mark.parametrize(("base", "field"), [("env.yaml", "base"), ([], "base"), ({FIELD: 3}, FIELD)])
def test_bad_input_is_named(base, field):
    with pytest.raises(ValueError, match=f"^{field} must be"):
        runtime_env(base)


@pytest.mark.parametrize(
    ("theirs", "heard"),
    [
        (None, []),
        (lambda: print("theirs ran", flush=True), ["theirs ran"]),
        (lambda: 1 / 0, ["ZeroDivisionError"]),
        ("os.path.join", ["TypeError"]),
        ("no_such_module.setup", ["ModuleNotFoundError"]),
    ],
)
def test_the_hook_loads_alone_and_a_users_failure_stays_theirs(start, theirs, heard):  # noqa: F811
    target = run_without_our_package(start, runtime_env({FIELD: theirs}))
    assert list(iter(target.hear, "")) == [*heard, "rayflame-hook"]


@pytest.mark.parametrize("submitted", [{FIELD: "theirs.setup"}, {"image_uri": "app:1"}])
def test_ray_can_merge_it_into_a_submission_that_has_no_room_for_our_hook(monkeypatch, submitted):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"runtime_env": submitted}))
    with pytest.warns(RuntimeWarning, match=r"left out.*rayflame_workers\.hook\.install"):
        env = runtime_env({"env_vars": {"A": "1"}})
    assert RuntimeEnv(**_merge_runtime_env(submitted, env)) == submitted | {"env_vars": {"A": "1"}}


@pytest.mark.filterwarnings("error")
def test_a_job_submitted_with_our_hook_needs_no_second(monkeypatch):
    submitted = {"runtime_env": {FIELD: "rayflame_workers.hook.install"}}
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(submitted))
    assert runtime_env() == {}
