"""Builds a guest's disks: Debian 12 with Ray's wheels, and a small one with this checkout.

Packages are only unpacked, so nothing of the other architecture has to run on the host.
"""

from __future__ import annotations

import compileall
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from py_compile import PycInvalidationMode

CHECKOUT = Path(__file__).parents[2]
WHEEL_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_DEBIAN = "bash busybox-static coreutils dash libc-bin libstdc++6 mount python3 sudo util-linux"
_TOOLS = ["editables", "hatchling", "hypothesis", "pip", "pytest", "pytest-timeout", "uvloop"]
_VENV = "home/user/venv"

_INIT = """#!/bin/sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/shm && mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
busybox hostname guest
busybox ip link set lo up
echo 1 > /proc/sys/kernel/yama/ptrace_scope
mount /dev/nvme0n2 /home/user/rayflame && cd /home/user/rayflame && chown 1000:1000 .
setpriv --reuid 1000 --regid 1000 --clear-groups \\
  env -i HOME=/home/user LANG=C.UTF-8 PATH=/home/user/venv/bin:$PATH \\
  python -u -m benchmarks.qemu.guest $session </dev/null 2>&1 | cat
busybox poweroff -f
"""
_FILES = {
    "init": _INIT,
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n",
    "etc/group": "root:x:0:\nuser:x:1000:\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/resolv.conf": "",
    "etc/pam.d/sudo": "".join(f"{kind} required pam_permit.so\n" for kind in ("account", "session"))
    + "auth required pam_deny.so\n",
    "etc/sudoers.d/user": "user ALL=(ALL) NOPASSWD: ALL\n",
    f"{_VENV}/pyvenv.cfg": "home = /usr/bin\ninclude-system-site-packages = false\n",
}


def build_system(architecture: str, folder: Path) -> None:
    """Leaves `kernel` and `system.img` in the folder. Needs root and the network."""
    if sys.version_info[:2] != (3, 11):
        raise SystemExit("Run this with Python 3.11, the guest's version, which compiles the guest's files.")
    import tomllib

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root = Path(scratch, "root")
        packages = f"--include={_DEBIAN} linux-image-cloud-{architecture}"
        _run("mmdebstrap", "--variant=extract", f"--architectures={architecture}", packages, "bookworm", root)

        venv, machine = root / _VENV, WHEEL_ARCHITECTURES[architecture]
        site = venv / "lib/python3.11/site-packages"
        needed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
        platforms = [f"--platform={tag}_{machine}" for tag in ("manylinux2014", "manylinux_2_28")]
        options = ["--quiet", "--no-compile", "--only-binary=:all:", *platforms, f"--target={site}"]
        _run(sys.executable, "-m", "pip", "install", *options, *needed, *_TOOLS)
        for script in (site / "bin").rename(venv / "bin").iterdir():
            first, _, rest = script.read_bytes().partition(b"\n")
            if first.startswith(b"#!"):
                script.write_bytes(f"#!/{_VENV}/bin/python\n".encode() + rest)
        (venv / "bin/python").symlink_to("/usr/bin/python3.11")

        for name, text in _FILES.items():
            (root / name).write_text(text)
        (root / "init").chmod(0o755)
        (root / "home/user/rayflame").mkdir()
        for library in (site, root / "usr/lib/python3.11"):
            _compile(library)
        _run("chown", "-R", "1000:1000", root / "home/user")
        shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
        _pack(root, folder / "system.img", "4G")


def build_checkout(image: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("benchmarks", "coordinator", "tests", "workers"):
            shutil.copytree(CHECKOUT / name, Path(scratch, name))
        for name in ("README.md", "pyproject.toml"):
            shutil.copy(CHECKOUT / name, scratch)
        _compile(Path(scratch))
        _pack(Path(scratch), image, "200M")


def _compile(folder: Path) -> None:
    """Under emulation, compiling would take longer than everything else."""
    compileall.compile_dir(folder, quiet=2, force=True, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)


def _pack(folder: Path, image: Path, size: str) -> None:
    image.unlink(missing_ok=True)
    _run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", folder, image, size)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
