"""`Profile`: a profile's data with everything that a user can ask of it."""

from __future__ import annotations

import os
from pathlib import Path

from coordinator.errors import UnreadableProfile
from coordinator.profile import file_format
from coordinator.profile.flame import Tree, flame_tree
from coordinator.profile.model import Attempt, ProfileData
from coordinator.profile.select import select_tracks, weigh_stacks


class Profile(ProfileData):
    """The merged result of one round."""

    @classmethod
    def _of(cls, data: ProfileData) -> Profile:
        return cls(**vars(data))

    def flame(
        self,
        vertex: str | None = None,
        subtask: int | None = None,
        attempt: Attempt | None = None,
        view: str = "full",
        *,
        ray_frames: bool = False,
    ) -> Tree:
        """A tree of `{"name", "value", "children"}` for everything, a vertex, a subtask or an attempt."""
        weights = weigh_stacks(select_tracks(self, vertex, subtask, attempt), view)
        return flame_tree(self.stacks, weights, ray_frames)


def load(path: str | os.PathLike[str]) -> Profile:
    """Opens a profile that was saved in the `rayflame` format. Needs no cluster."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return Profile._of(file_format.read(file, os.fspath(path)))
    except OSError as error:
        raise UnreadableProfile(f"{os.fspath(path)} cannot be read: {error.strerror}.") from None
