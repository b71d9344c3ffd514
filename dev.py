"""Sets up `.venv` beside this file, then runs a task in it. Needs only Python with pip.

python dev.py demo
python dev.py test [PYTEST ARGUMENTS]
python dev.py quick                       runs the tests that need no cluster, browser or other process
python dev.py lint
python dev.py bench [NAME [ARGUMENTS]]    runs benchmarks/NAME.py, by default sampling
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / "bin" / "python"


def install(extra: str) -> None:
    """Does nothing while pyproject.toml is as it was at the last install."""
    stamp, project = ENVIRONMENT / f"installed{extra}", (ROOT / "pyproject.toml").read_text()
    if stamp.exists() and stamp.read_text() == project:
        return
    print(f"Installing into {ENVIRONMENT}...", flush=True)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, symlinks=True)
    # Debian's and Ubuntu's Python can make an environment with pip in it only with one more package.
    has_own_pip = subprocess.run([PYTHON, "-m", "ensurepip"], capture_output=True).returncode == 0
    pip = [PYTHON, "-m", "pip"] if has_own_pip else [sys.executable, "-m", "pip", "--python", PYTHON]
    if subprocess.run([*pip, "install", "--quiet", "--editable", f".{extra}"], cwd=ROOT).returncode:
        sys.exit("The install failed. pip's message is above.")
    stamp.write_text(project)


def main() -> None:
    task, *arguments = sys.argv[1:] or [""]
    extra, checks = "[test]", []
    if task == "demo":
        extra, command = "", ["coordinator", "demo", *arguments]
    elif task == "test":
        command = ["pytest", *(arguments or ["--numprocesses=2", "--dist=loadgroup", "--durations=20"])]
    elif task == "quick":
        command = ["pytest", "--numprocesses=2", "-m", "logic and not exhaustive", *arguments]
    elif task == "lint":
        checks, command = (
            [["ruff", "check"], ["ruff", "format", "--check"], ["lint-imports", "--no-logo"]],
            ["mypy"],
        )
    elif task == "bench":
        name, *arguments = arguments or ["sampling"]
        command = [f"benchmarks.{name}", *arguments]
    else:
        sys.exit(__doc__)
    if sys.version_info < (3, 10):  # noqa: UP036 (this file is run before anything checks the version)
        sys.exit("rayflame needs Python 3.10 or later.")
    install(extra)
    os.chdir(ROOT)
    for program, *options in checks:
        if subprocess.run([PYTHON.with_name(program), *options]).returncode:
            sys.exit(1)
    os.execv(PYTHON, [str(PYTHON), "-m", *command])


if __name__ == "__main__":
    main()
