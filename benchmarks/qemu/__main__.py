"""Runs rayflame as an ordinary user under Debian's kernel with Yama, in QEMU. The guest has no network.

    python -m benchmarks.qemu amd64 build            # once; needs root, mmdebstrap and the network
    python -m benchmarks.qemu amd64 setting closed   # needs qemu-system-x86, or qemu-system-arm for arm64

`setting` is the README's path for a submitted job. `closed` has no setting: a plain job, one with the
hook, and --sudo. `by_hand` is the shortest one with Ray: the setting, and a driver that is not submitted.
`reader` runs the stack reader's tests. Exits with 1 if a check fails.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.qemu import guest, image

_MACHINES = {
    "amd64": ("qemu-system-x86_64 -machine q35 -cpu Nehalem", "ttyS0"),
    "arm64": ("qemu-system-aarch64 -machine virt -cpu neoverse-n1", "ttyAMA0"),
}


def run(architecture: str, session: str, folder: Path) -> bool:
    machine, console = _MACHINES[architecture]
    # With equal addresses in every process, QEMU can reuse the code that it has translated.
    boot = f"console={console} quiet panic=-1 mitigations=off norandmaps"
    boot += " root=/dev/nvme0n1 rootwait rw init=/init"
    with tempfile.TemporaryDirectory() as scratch:
        checkout = Path(scratch, "checkout.img")
        image.build_checkout(checkout)
        command = [*machine.split(), "-m", "6G", "-nic", "none", "-no-reboot", "-snapshot"]
        command += ["-display", "none", "-monitor", "none", "-serial", "stdio", "-device", "nvme,serial=0"]
        # The guest's clock counts instructions, so every time limit, Ray's too, stretches with the emulation.
        command += ["-accel", "tcg", "-icount", "shift=0"]
        for number, disk in enumerate((folder / "system.img", checkout), 1):
            command += ["-drive", f"file={disk},format=raw,if=none,id=disk{number}"]
            command += ["-device", f"nvme-ns,drive=disk{number},nsid={number}"]
        command += ["-kernel", str(folder / "kernel"), "-append", f"{boot} session={session}"]
        began, passed = time.monotonic(), False
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace"
        ) as qemu:
            for line in qemu.stdout or ():
                print(f"{time.monotonic() - began:5.0f} s  {line.rstrip()}", flush=True)
                passed |= line.strip() == guest.PASSED
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("architecture", choices=_MACHINES)
    parser.add_argument("steps", nargs="+", choices=["build", *guest.SESSIONS])
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/rayflame-guests")
    options = parser.parse_args()
    folder = options.cache / options.architecture
    failed = []
    for step in options.steps:
        if step == "build":
            image.build_system(options.architecture, folder)
        elif not (folder / "system.img").exists():
            parser.error(f"there is no guest in {folder}: run the step `build` first")
        elif not run(options.architecture, step, folder):
            failed.append(step)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
