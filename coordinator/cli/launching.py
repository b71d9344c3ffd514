"""The commands that become another program: demo and run.

Both replace this process, so that signals and the exit code need no passing on, and so that Ray is imported
afresh: it reads its settings from the environment when it is imported.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path

import click

from coordinator.cli import output
from coordinator.cli.demo.beside import FOLDER_PREFIX
from coordinator.cli.demo.loopback import loopback_environment
from coordinator.request import parsing
from coordinator.request.messages import ProfileCluster

_UNATTENDED_DEMO_SECONDS = 120.0
_BOOTSTRAP = Path(__file__).parent / "bootstrap.py"
# Python puts the current folder on the path of `-c`, but not on that of a script.
_RUN_FILE = "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv[1], 'rb').read())"


@click.command()
@click.option(
    "--seconds",
    metavar="TIME",
    help="How long the page stays up.  [default: until Ctrl-C; 2m without a terminal]",
)
def demo(seconds: str | None) -> None:
    """Profile a job with one slow shard on a local cluster, and serve its page.

    \b
    Examples:
      rayflame demo
      rayflame demo --seconds 0
    """
    default = float("inf") if os.isatty(0) else _UNATTENDED_DEMO_SECONDS
    stay = default if seconds is None else parsing.parse_seconds("--seconds", seconds, may_be_zero=True)
    home = tempfile.mkdtemp(prefix=FOLDER_PREFIX)
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    # From that folder, so that no module in the current one is taken for ours or for Ray's.
    os.chdir(home)
    command = [sys.executable, "-m", "coordinator.cli.demo", home, str(stay)]
    os.execve(sys.executable, command, environment | loopback_environment(Path(home)))


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--output", "-o", "path", metavar="FILE", help="[default: SCRIPT's name, the profile's id, .rayflame]"
)
@output.format_option
@click.option("--interval", "-i", metavar="TIME", default="10ms", show_default=True, help="Between samples.")
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def run(
    path: str | None, format_name: str | None, interval: str, script: str, arguments: tuple[str, ...]
) -> None:
    """Run an unchanged Ray script, and record its whole job.

    The script may start its own cluster or join one. Its output, signals and exit code are its own; the
    progress and the summary go to standard error.

    \b
    Examples:
      rayflame run train.py --epochs 3
      rayflame run -o etl.html etl.py
    """
    chosen = output.check_output(path or f"{script}.rayflame".rpartition("/")[2], format_name)
    options = {
        "path": path and str(Path(path).expanduser().absolute()),
        "stem": str(Path(Path(script).stem).absolute()),
        "folder": str(Path(script).resolve().parent),
        "format": chosen.name,
        "interval": ProfileCluster(1, parsing.parse_seconds("interval", interval)).interval,
    }
    command = [sys.executable, "-c", _RUN_FILE, str(_BOOTSTRAP), json.dumps(options), script, *arguments]
    os.execv(sys.executable, command)
