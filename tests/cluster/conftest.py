"""The tests of this folder share one cluster of two nodes, with a token and no hook.

Tests that need a cluster of their own are in tests/own_cluster.
"""

import pytest

import coordinator
from rayflame_workers.protocol import NAMESPACE
from tests.support import faults
from tests.support.clusters import assert_nothing_pending, local_cluster
from tests.support.http import Client
from tests.support.jobs import wait_for


@pytest.fixture(scope="package")
def shared_cluster():
    with local_cluster() as cluster:
        coordinator.start(port=0)
        yield cluster


# For every test, since Ray starts a cluster with its own defaults for one that has none.
@pytest.fixture(autouse=True)
def cluster(shared_cluster, gate):
    """Ends whatever the test leaves running, and checks that no request stays pending."""
    yield shared_cluster
    gate.open()
    state = faults.state()
    for actor in state.actors() + state.actors("PENDING_CREATION"):
        if actor.namespace != NAMESPACE:
            faults.kill_actor(actor.actor_id)
    nodes = [node for node in state.nodes().values() if node.alive]
    wait_for(
        lambda: not any(w.busy and not w.actor_id for ws in state.executors(nodes).values() for w in ws or ())
    )
    assert_nothing_pending()


@pytest.fixture
def http(cluster):
    return Client(coordinator.start().url)


@pytest.fixture
def watching(cluster):
    coordinator.watch()
    yield
    coordinator.unwatch()
