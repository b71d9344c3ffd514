"""The agent's check on itself, against the installed Ray."""

import asyncio
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import pytest

from rayflame_workers.attribution.waits import check_waits
from rayflame_workers.cpython import ReadError, runtime
from rayflame_workers.ray_private import waiting
from tests.support.needs import missing
from tests.workers.ray_private.test_names import INSTALLED


def test_it_passes():
    assert check_waits().size == len(waiting.KNOWN_ID)


def test_it_passes_with_the_event_loop_that_a_worker_has(monkeypatch):
    uvloop = import_module("uvloop") if find_spec("uvloop") else missing("no uvloop")
    monkeypatch.setattr(asyncio, "new_event_loop", uvloop.new_event_loop)
    assert check_waits().size == len(waiting.KNOWN_ID)


@pytest.mark.parametrize("field", ["frame_locals", "tuple_items", "interpreter_collecting"])
def test_it_notices_a_field_that_has_moved(monkeypatch, field):
    true_layout_of = runtime.layout_of

    def layout_of(*arguments):
        layout = true_layout_of(*arguments)
        return replace(layout, **{field: getattr(layout, field) + 8})

    monkeypatch.setattr(runtime, "layout_of", layout_of)
    with pytest.raises(ReadError):
        check_waits()


def test_rays_functions_and_attributes_are_where_they_are_looked_for():
    for file, function in {waiting.SERVE_ROUTING, waiting.GRAPH_LOOP, *waiting.CHANNEL_WAITS}:
        assert f"def {function}(" in (INSTALLED / file).read_text()
    for file, text in {
        "_private/object_ref_generator.py": f"self.{waiting.GENERATOR_REFERENCE} =",
        "_private/worker.py": "else 10**6",
        "serve/_private/router.py": "self.deployment_id",
        "dag/compiled_dag_node.py": "self.method_name =",
    }.items():
        assert text in (INSTALLED / "ray" / file).read_text()
