"""Short ways to look at a profile of the simulated cluster."""

from coordinator.client.service import decode
from coordinator.request.watching import Range
from tests.support.simulated.world import EPOCH


def causes(profile):
    return sorted(problem.cause for problem in profile.problems)


def attempts(profile):
    return {a.task_id: a for v in profile.vertices.values() for s in v.subtasks for a in s.attempts}


def samples(profile, *tasks):
    found = attempts(profile)
    return [found[task.id].samples if task.id in found else 0 for task in tasks]


async def look_back(world, since=2.0, until=None, target=None):
    """The times are the world's."""
    status = await world.head.look_back(Range(EPOCH + since, EPOCH + until if until else 0.0), target)
    return decode(await world.head.result(status["id"]))
