"""Short ways to look at a profile of the simulated cluster."""


def causes(profile):
    return sorted(problem.cause for problem in profile.problems)


def attempts(profile):
    return {a.task_id: a for v in profile.vertices.values() for s in v.subtasks for a in s.attempts}


def samples(profile, *tasks):
    found = attempts(profile)
    return [found[task.id].samples if task.id in found else 0 for task in tasks]
