"""Starting and stopping."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import ray

import coordinator
from coordinator.remote import launch, settings
from tests.support.clusters import local_cluster, stats
from tests.support.http import Client
from tests.support.jobs import rest, wait_for

SERVE = [sys.executable, "-m", "coordinator", "serve", "--port", "0", "--json", "--address"]


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(nodes=1) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def stopped(cluster):
    yield
    coordinator.stop()


def test_two_drivers_get_the_same_coordinator_and_it_outlives_them(cluster, gate):
    drivers = [subprocess.Popen([*SERVE, cluster.address], stdout=subprocess.PIPE) for _ in range(2)]
    (url,) = {json.loads(driver.communicate()[0])["url"] for driver in drivers}
    wait_for(lambda: sum(not job["IsDead"] for job in ray._private.state.jobs()) == 1)
    ref = ray.remote(rest).remote(gate)
    gate.wait_for_arrivals(1)

    assert coordinator.start().url == coordinator.start(port=0).url == url
    assert coordinator.start().submit(coordinator.ProfileTask(ref, 5, 0.05)).vertices["rest"].samples > 0
    with pytest.raises(coordinator.ProfilerError, match=f"already runs at {url}"):
        coordinator.start(port=1)


def test_stop_ends_rounds_frees_the_port_and_keeps_the_history(gate, tmp_path, monkeypatch):
    service = coordinator.start(port=0, history=tmp_path / "kept")
    ref = ray.remote(rest).remote(gate)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(coordinator.profile_task, ref, 6000)
        wait_for(lambda: any(each["samples"] for each in Client(service.url).get("api/profiles")["profiles"]))
        coordinator.stop()
    profile = pending.result()

    assert profile.vertices["rest"].samples > 0
    assert not launch.find(launch.COORDINATOR) and not launch.find(launch.WEB)
    again = coordinator.start(port=urlsplit(service.url).port, history=tmp_path / "kept")
    assert Client(again.url).get(f"api/profiles/{profile.id}/flame") == profile.flame()
    monkeypatch.setattr(settings, "__version__", "99")
    with pytest.raises(coordinator.ProfilerError, match="this is 99"):
        coordinator.profile_cluster()


def test_a_busy_port_fails_an_explicit_start_but_not_an_implicit_one():
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(("127.0.0.1", settings.DEFAULT_PORT))
            holder.listen()
        except OSError:
            pass  # something else holds it, which serves as well
        with pytest.raises(coordinator.ProfilerError, match="Cannot listen"):
            coordinator.start()
        coordinator.profile_cluster(max=1)

    assert urlsplit(coordinator.start().url).port != settings.DEFAULT_PORT
    assert stats()["rounds"] == 1
