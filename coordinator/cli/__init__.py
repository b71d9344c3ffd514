"""The `rayflame` command."""

from __future__ import annotations

from typing import Any

import click

from coordinator.cli import diff, files, launching, sampling, service, view, watching
from coordinator.cli.output import note
from coordinator.request.errors import ProfilerError, TargetNotFound, Unavailable
from rayflame_workers import __version__

_EXIT_CODES = ((ValueError, 2), (TargetNotFound, 3), (Unavailable, 4))
_INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            note(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
            context.exit(1)
        except (ProfilerError, ValueError) as error:
            note(f"Error: {error}")
            context.exit(next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1))
        except KeyboardInterrupt:
            context.exit(_INTERRUPTED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="rayflame")
def main() -> None:
    """A distributed profiler for Ray.

    \b
    Examples:
      rayflame demo                      try it on a local cluster
      rayflame run train.py --epochs 3   record a whole script
      rayflame dump                      where is everyone, and who differs?
      rayflame profile shard -d 10s      sample one function on all nodes
      rayflame watch                     stay on, and notice when a job stalls

    \b
    Exit codes: 0 done, 1 failed, 2 bad input, 3 target not found,
    4 cluster not reachable or token refused, 130 interrupted.
    """


for _command in (
    launching.demo,
    launching.run,
    service.serve,
    service.stop,
    service.doctor,
    sampling.list_targets,
    sampling.profile,
    sampling.dump,
    watching.watch,
    watching.incidents,
    view.view,
    diff.diff,
    files.export,
):
    main.add_command(_command)
