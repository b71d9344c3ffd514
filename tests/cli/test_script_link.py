"""`rayflame run` lets a script's `ray.init` through, whatever becomes of the recording."""

import pytest
from ray.runtime_env import RuntimeEnv

from coordinator.cli import script_link
from coordinator.client import hook_env


@pytest.fixture
def init(monkeypatch):
    """Returns what Ray would have been given. No Ray is there, so every recording fails to begin."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(script_link.ray, "is_initialized", lambda: False)
    monkeypatch.setattr(script_link.launcher, "command", lambda _: ["true"])
    monkeypatch.setattr(hook_env, "open_driver", lambda always: 1 / 0)
    link = script_link.ScriptLink({}, hook_env)
    return lambda *arguments, **options: link.init(lambda *_, **given: given, *arguments, **options)


def test_ray_client_gets_its_arguments_untouched(init, monkeypatch, capsys):
    assert init("ray://127.0.0.1:10001") == {}
    assert init(address="ray://127.0.0.1:10001") == {"address": "ray://127.0.0.1:10001"}
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    assert init() == init("auto") == {}
    assert capsys.readouterr().err.count("unrecorded, since it reaches Ray from outside") == 4


@pytest.mark.parametrize("env", [{"image_uri": "app:1"}, {"container": {"image": "app:1"}}])
def test_a_container_gets_a_runtime_env_that_ray_accepts(init, env, capsys):
    assert RuntimeEnv(**init(runtime_env=env)["runtime_env"]) == env
    assert f"beside `{next(iter(env))}`" in capsys.readouterr().err


def test_a_failure_to_record_is_told_and_not_raised(init, capsys):
    assert "worker_process_setup_hook" in init()["runtime_env"]
    assert "unrecorded. ZeroDivisionError" in capsys.readouterr().err
    assert init(runtime_env="for Ray to judge") == {"runtime_env": "for Ray to judge"}
    assert "unrecorded. ValueError" in capsys.readouterr().err
