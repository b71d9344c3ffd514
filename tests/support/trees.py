"""Reading flame trees in tests."""

from collections import Counter


def function_of(node):
    """The unqualified name, which is all that Python 3.10 has."""
    return node["name"].split(" (")[0].rpartition(".")[2]


def samples_in(tree, function):
    """Samples in and below a function, with recursion counted once."""
    total, todo = 0, [tree]
    while todo:
        node = todo.pop()
        if function_of(node) == function:
            total += node["value"]
        else:
            todo += node["children"]
    return total


def share(tree, function):
    return samples_in(tree, function) / tree["value"]


def paths(tree):
    """The value of each node, by its path from the root."""
    found, todo = Counter(), [((), tree)]
    while todo:
        above, node = todo.pop()
        path = (*above, node["name"])
        found[path] = node["value"]
        todo += [(path, child) for child in node["children"]]
    return found
