"""What the ordinary user types in the guest, where `ptrace_scope` is 1, and what must come of it."""

from __future__ import annotations

import json
import os
import platform
import runpy
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PASSED = "All checks passed."
_SETTING = "RAY_preload_python_modules=rayflame_workers.preload"
# Each process that Ray need not start saves seconds.
_START = (
    "ray start --head --num-cpus=0 --object-store-memory=100000000 --no-monitor --include-log-monitor=false"
)
_JOB = "python benchmarks/qemu/job.py"
_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
_failures: list[str] = []

Places = dict[str, list[Any] | None]  # function -> task id and attempt


def setting() -> None:
    # The guest has no network, so pip takes what is installed.
    shell("pip install --quiet --no-index --no-build-isolation .")
    shell(f"{_SETTING} {_START}")
    shell(f"ray job submit --no-wait -- {_JOB} $HOME/submitted")
    places = wait_for_job("submitted")
    found = dump()
    check("the setting opens every place of a submitted job", read(found, places), set(places))
    check("nothing is reported as missing", found["problems"], [])
    report = json.loads(shell("rayflame doctor --json", may_fail=True))
    check("doctor is content", ([node["ok"] for node in report["nodes"]], report["fix"]), ([True], None))


def closed() -> None:
    use_checkout()
    shell(f"{_START} --include-dashboard=false")
    shell(f"{_JOB} $HOME/plain >$HOME/plain.log 2>&1 &")
    plain = wait_for_job("plain")
    found = dump()
    check("with no route, nothing is read", read(found, plain), set())
    check("the denial names the setting and --sudo", denials_say(found, _SETTING, "--sudo"), True)

    found = dump("--sudo")
    check("--sudo opens every place", read(found, plain), set(plain))
    check("nothing is reported as missing", found["problems"], [])
    check("nothing of it stays with root", wait_for(lambda: not runs_as_root("sudo_opener"), 30), True)

    shell(f"{_JOB} $HOME/hooked hook >$HOME/hooked.log 2>&1 &")
    hooked = wait_for_job("hooked")
    found = dump()
    check("the next request is denied again", read(found, plain), set())
    check("the hook opens all but a spawned child", read(found, hooked), set(hooked) - {"in_spawned_child"})
    check("doctor prints the line", f"export {_SETTING}" in shell("rayflame doctor", may_fail=True), True)

    shell(f"echo 2 | sudo tee {_SCOPE}")
    check("--sudo works under ptrace_scope 2", read(dump("--sudo"), plain), set(plain))
    shell("echo 'user ALL=(ALL) ALL' | sudo tee /etc/sudoers.d/user")
    check("a sudo that wants a password is named", denials_say(dump("--sudo"), "password is required"), True)


def by_hand() -> None:
    use_checkout()
    shell(f"{_SETTING} {_START} --include-dashboard=false")
    shell(f"{_JOB} $HOME/job >$HOME/job.log 2>&1 &")
    places = wait_for_job("job")
    found = dump()
    check("the setting opens all but the driver", read(found, places), set(places) - {"in_driver"})
    check("the driver is the only problem", len(found["problems"]), 1)
    check("its denial names `rayflame run`", denials_say(found, "rayflame run"), True)


def reader() -> None:
    use_checkout()
    # The guest has one Python. And it has one processor, on which a race takes too long to come about.
    left_out = "3.10 or 3.12 or 3.13 or 3.14"
    left_out += " or never_goes or all_the_time or short_calls or scores_notice or first_moment"
    tests = f"tests/workers/cpython tests/workers/attribution/waits -k 'not ({left_out})'"
    # As root, since some of the tests read processes that are not their children.
    command = f"sudo PYTHONPATH=$PYTHONPATH {sys.executable} -m pytest -v --tb=short {tests}"
    check("the reader's tests pass", subprocess.run(command, shell=True).returncode, 0)


SESSIONS = {session.__name__: session for session in (setting, closed, by_hand, reader)}


def use_checkout() -> None:
    """Quicker than pip."""
    os.environ["PYTHONPATH"] = f"{Path.cwd()}:{Path.cwd()}/workers"
    command = Path(sys.executable).with_name("rayflame")
    command.write_text(f"#!{sys.executable}\nfrom coordinator.cli import main\nmain()\n")
    command.chmod(0o755)


def shell(command: str, may_fail: bool = False) -> str:
    print(f"$ {command}")
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, text=True)
    if command.startswith("rayflame doctor") or done.returncode:
        print(done.stdout)
    if not may_fail:
        done.check_returncode()
    return done.stdout


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.5)
    return condition()


def wait_for_job(name: str) -> Places:
    path = Path.home() / name / "places.json"
    if not wait_for(path.exists, 180):
        subprocess.run("tail -n 30 $HOME/*.log /tmp/ray/session_latest/logs/job-driver*", shell=True)
    return dict(json.loads(path.read_text()))


def dump(options: str = "") -> Any:
    found = json.loads(shell(f"rayflame dump --json {options}"))
    print(found["summary"], *(f"{each['cause']}: {each['message']}" for each in found["problems"]), sep="\n")
    return found


def read(found: Any, places: Places) -> set[str]:
    """The job's functions that the dump shows, with the right task and attempt where they have one."""
    job_id = next(place[0][-8:] for place in places.values() if place)
    right = set()
    for group in found["groups"]:
        # A forked child's stack has its parent's function too.
        names = [entry["function"].rpartition(".")[2] for entry in group["stack"]]
        name = next((each for each in reversed(names) if each in places), None)
        for thread in group["threads"] if name else ():
            place = [thread["task_id"], thread["attempt"] or 0]
            if thread["job_id"] == job_id:
                right.add(name if places[name] in (None, place) else f"{name} as {place}")
    return right


def denials_say(found: Any, *words: str) -> bool:
    messages = [each["message"] for each in found["problems"] if each["cause"] == "denied"]
    return any(all(each in message for each in words) for message in messages)


def runs_as_root(program: str) -> bool:
    import psutil

    processes = [each.info for each in psutil.process_iter(["cmdline", "uids"])]
    return any(program in " ".join(each["cmdline"] or ()) and 0 in each["uids"] for each in processes)


def check(claim: str, found: object, wanted: object) -> None:
    print(f"ok: {claim}" if found == wanted else f"FAILED: {claim}: {found}, not {wanted}")
    if found != wanted:
        _failures.append(claim)


def main(session: str) -> None:
    scope = _SCOPE.read_text().strip()
    print(f"{platform.machine()}, Linux {platform.release()}, user {os.getuid()}, ptrace_scope {scope}")
    loopback = runpy.run_path("coordinator/cli/demo/loopback.py")  # an import would load Ray
    os.environ.update(loopback["loopback_environment"](Path.home()), RAY_AUTH_TOKEN=secrets.token_hex(32))
    SESSIONS[session]()
    if not _failures:
        print(PASSED)


if __name__ == "__main__":
    main(sys.argv[1])
