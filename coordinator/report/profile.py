"""`Profile`: a profile's data with everything that a user can ask of it."""

from __future__ import annotations

import os
from dataclasses import fields
from functools import cached_property
from pathlib import Path

from coordinator.findings import Finding, find
from coordinator.profile import compare, file_format, timerange
from coordinator.profile.flame import Tree, flame_nodes, flame_tree, nest
from coordinator.profile.model import Attempt, ProfileData
from coordinator.profile.select import select_tracks, viewed, weigh_stacks
from coordinator.profile.wording import counted, duration, harmless
from coordinator.report.summary import summarise
from coordinator.request.errors import UnreadableProfile
from coordinator.request.parsing import parse_share


class Profile(ProfileData):
    """The merged result of one round."""

    @classmethod
    def _of(cls, data: ProfileData) -> Profile:
        return cls(**{field.name: getattr(data, field.name) for field in fields(data)})

    @cached_property
    def findings(self) -> list[Finding]:
        """What is slow or stuck, most important first."""
        return list(self.derived(find))

    def flame(
        self,
        vertex: str | None = None,
        subtask: int | None = None,
        attempt: Attempt | None = None,
        view: str = "full",
        *,
        ray_frames: bool = False,
        min_share: float = 0.0,
    ) -> Tree:
        """A tree of `{"name", "value", "children"}` for everything, a vertex, a subtask or an attempt.

        Siblings with less than `min_share` of the time become one mark, so every total stays exact.
        """
        shown = viewed(self, view)
        weights = weigh_stacks(select_tracks(shown, vertex, subtask, attempt), view)
        return flame_tree(shown.stacks, weights, ray_frames, min_share=parse_share("min_share", min_share))

    def functions(
        self, vertex: str | None = None, subtask: int | None = None, view: str = "full"
    ) -> list[compare.FunctionTime]:
        """Each function's self and total time, most self time first."""
        return compare.functions(self, vertex, subtask, view)

    def spread(self, frame: str, vertex: str | None = None, view: str = "full") -> list[compare.SubtaskTime]:
        """Each subtask's time in a frame, given by its name or its function's. Most time first."""
        return compare.spread(self, frame, vertex, view)

    def diff(self, baseline: ProfileData, vertex: str | None = None, view: str = "full") -> Tree:
        """A flame tree whose nodes also have `share`, `baseline_share` and their difference, `change`."""
        return nest(flame_nodes(compare.diff(self, baseline, vertex, view)))

    def diff_subtask(self, vertex: str, subtask: int, view: str = "full") -> Tree:
        """As `diff`, for one subtask with the rest of its vertex as the baseline."""
        return nest(flame_nodes(compare.diff_subtask(self, vertex, subtask, view)))

    def between(self, start: float, end: float) -> Profile:
        """The part from `start` to `end` seconds into the window, widened to whole time buckets."""
        return self._of(timerange.between(self, start, end))

    def save(self, path: str | os.PathLike[str], format: str | None = None, *, view: str = "full") -> None:
        """Writes `rayflame`, `html`, `folded`, `speedscope`, `pprof` or `chrome`, by name or extension."""
        from coordinator.report import exports

        exports.save(self, path, format, view)

    def __str__(self) -> str:
        return summarise(self, self.findings)

    def __repr__(self) -> str:
        size = f"{counted(len(self.vertices), 'vertex', 'vertices')}, {counted(self.samples, 'sample')}"
        return harmless(f"<Profile {self.id} of {self.title}: {size} in {duration(self.seconds)}>")

    def _repr_html_(self) -> str:
        from coordinator.report.exports.html import notebook_html

        return notebook_html(self)


def load(path: str | os.PathLike[str]) -> Profile:
    """Opens a profile that was saved in the `rayflame` format. Needs no cluster."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return Profile._of(file_format.read(file, os.fspath(path)))
    except OSError as error:
        raise UnreadableProfile(f"{os.fspath(path)} cannot be read: {error.strerror}.") from None
