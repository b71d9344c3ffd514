"""What a finding says."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """One thing that is slow or stuck. docs/findings.md lists the kinds and their figures."""

    kind: str
    vertex: str  # a key of `Profile.vertices`
    subtask: int | None  # None: the vertex as a whole
    frame: str  # a frame's name, as in flame trees
    message: str
    line: int = 0  # the line that was running in that frame
    node_id: str | None = None
    figures: dict[str, float] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"
