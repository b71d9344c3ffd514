"""The same code has the same frame on every node."""

import pytest

from rayflame_workers.attribution.traces import activity_of, frame_of
from rayflame_workers.cpython import Code, Stack


@pytest.mark.parametrize(
    ("filename", "module", "file", "kind"),
    [
        ("/home/a/work/etl/parse.py", "etl.parse", "etl/parse.py", "user"),
        ("/mnt/b/etl/parse.py", "etl.parse", "etl/parse.py", "user"),
        ("/mnt/b/etl/__init__.py", "etl", "etl/__init__.py", "user"),
        (
            "/tmp/ray/s/runtime_resources/working_dir_files/_ray_pkg_1/etl/parse.py",
            "",
            "etl/parse.py",
            "user",
        ),
        ("/home/a/ray/job.py", "__main__", "job.py", "user"),
        ("/opt/v/lib/python3.11/site-packages/numpy/core.py", "numpy.core", "numpy/core.py", "library"),
        ("/usr/lib/python3/dist-packages/ray/actor.py", "ray.actor", "ray/actor.py", "ray"),
        ("<hook>/rayflame_workers/hook.py", "rayflame_workers.hook", "rayflame_workers/hook.py", "ray"),
        ("/v/site-packages/rayflame_workers/hook.py", "", "rayflame_workers/hook.py", "ray"),
        ("/usr/lib/python3.12/json/decoder.py", "json.decoder", "json/decoder.py", "python"),
        ("<frozen importlib._bootstrap>", "importlib._bootstrap", "<frozen importlib._bootstrap>", "python"),
        ("<string>", "namedtuple_Point", "<string>", "python"),
        ("<string>", "ray.data.block", "<string>", "python"),
        ("<string>", "__main__", "<string>", "user"),
        ("<attrs generated init aiohttp.Site>", "aiohttp", "<attrs generated init aiohttp.Site>", "python"),
        ("<stdin>", "__main__", "<stdin>", "user"),
    ],
)
def test_paths_are_import_relative(filename, module, file, kind):
    frame = frame_of(Code("Parser.run", filename, 7, module))
    assert (frame.name, frame.kind) == (f"Parser.run ({file}:7)", kind)


def test_what_cython_patches_into_inspect_is_not_the_users():
    assert frame_of(Code("cy_wrap.<locals>.cy_isgenerator", "<string>", 5, "")).kind == "python"


@pytest.mark.parametrize(
    "cell",
    ["/tmp/ipykernel_71/3824262117.py", "/tmp/ipython-input-2-1733.py", "<ipython-input-7-9a0364b9e99b>"],
)
def test_a_notebook_cell_is_named_by_what_it_defines_so_that_edits_keep_the_name(cell):
    def name(function):
        return frame_of(Code(function, cell, 1, "__main__")).name

    assert name("load") == "load (<notebook cell of load>:1)"
    assert name("Trainer.step") == "Trainer.step (<notebook cell of Trainer>:1)"
    assert name("<module>") == "<module> (<notebook cell>:1)"


def test_the_hooks_own_thread_is_the_profiler_and_not_the_users_work():
    run = Code("Thread.run", "/usr/lib/python3.12/threading.py", 1, "threading")
    serve = Code("_serve", "/v/site-packages/rayflame_workers/hook.py", 1, "rayflame_workers.hook")
    activity = activity_of(Stack(((run, 2), (serve, 2))))
    assert activity.is_profiler and not activity.has_own_code


@pytest.mark.parametrize("home", ["/v/site-packages", "/checkout"])
@pytest.mark.parametrize(
    ("modules", "is_profiler"),
    [
        ("coordinator.cli.script_recorder coordinator.client.recording", True),
        ("coordinator.cli.script_recorder coordinator.cli.output click.utils", True),
        ("coordinator.cli.script_recorder coordinator.cli.output coordinator.profile.wording", True),
        ("job coordinator.client.recording", True),
        ("job coordinator.client.service coordinator.client.hook_env psutil.process", True),
        ("coordinator.client.hook_env", True),
        ("coordinator.client.hook_env installed.setup", False),
        ("job coordinator.client.service job", False),  # a signal handler
        ("job coordinator.client.service job click.utils", False),
        ("job coordinator.report.profile", False),
        ("job click.utils", False),
    ],
)
def test_what_the_profiler_calls_is_not_the_users_work(home, modules, is_profiler):
    def code(module):
        folder = {"job": "/work", "coordinator": home}.get(module.partition(".")[0], "/v/site-packages")
        return Code("call", f"{folder}/{module.replace('.', '/')}.py", 1, module)

    stack = Stack(tuple((code(module), 2) for module in modules.split()))
    assert activity_of(stack).is_profiler == is_profiler
