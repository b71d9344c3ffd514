"""The jobs. They are written for a cluster of two nodes with 2 CPUs each."""

import socket

import ray

FOR_EVER = 3600
MS = 60_000  # `sum(range(MS))` computes for about a millisecond, and adds no frame


def started(actors: list) -> list:
    ray.get([actor.__ray_ready__.remote() for actor in actors])
    return actors


def silent_server() -> socket.socket:
    """It takes connections, and never answers."""
    return socket.create_server(("127.0.0.1", 0))


class Numbered:
    """An actor that Ray shows with its number."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.number})"
