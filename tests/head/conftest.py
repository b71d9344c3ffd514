import inspect

import pytest

from tests.support.simulated.world import simulate


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """An async test runs in a simulation, and is given it as `world`."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    simulate(lambda world: test(**arguments | {"world": world}), arguments["world"])
    return True


@pytest.fixture
def world(tmp_path):
    """Stands in for the world, which can only be made inside its event loop, with its history's folder."""
    return tmp_path
