"""Whatever the target's memory holds, the reader answers or raises ReadError."""

import os
import random
import signal
from contextlib import closing, suppress

import pytest

from rayflame_workers.cpython import Gone, Memory, ProcessReader, ReadError
from rayflame_workers.cpython.layout import TYPE_NAME
from rayflame_workers.cpython.memory import SPAN
from tests.workers.cpython.targets import frames_of, read_until

SEEDS = int(os.environ.get("RAYFLAME_TEST_SEEDS", "25"))


def garbage(generator, address, old, others):
    near = generator.choice([-128, -8, -1, 1, 8, 128])
    choices = [0, -1, 1 << 63, generator.getrandbits(64), generator.randrange(1 << 17), old + near]
    choices += [old ^ 1 << generator.randrange(64), address & ~15, address - 8, generator.choice(others)]
    return (generator.choice(choices) % (1 << 64)).to_bytes(8, "little")


def read_tasks(reader):
    for handle in reader.task_handles()[:20]:
        with suppress(ReadError):
            reader.suspended(handle)


def exercise(reader):
    reader.tagger = lambda thread: tuple(map(reader.text, reader.context_values(thread.context).values()))
    for action in (reader.read, reader.read, lambda: read_tasks(reader)):
        try:
            action()
        except ReadError as error:
            assert not isinstance(error, Gone)


def stop(target):
    os.kill(target.pid, signal.SIGSTOP)
    os.waitpid(target.pid, os.WUNTRACED)


def test_garbage_in_a_stopped_target(play, python, monkeypatch):
    target, reader, expected = play(python, "in_loop", "everything")
    stop(target)
    spans, read, gather = set(), Memory.read, Memory.gather
    with monkeypatch.context() as patch:
        patch.setattr(Memory, "read", lambda self, *span: spans.add(span) or read(self, *span))
        patch.setattr(
            Memory, "gather", lambda *given: spans.update(SPAN.iter_unpack(given[1])) or gather(*given)
        )
        exercise(reader)
    places = []
    for address, size in sorted(spans):
        with suppress(ReadError):
            places += [(address, len(reader.memory.read(address, size)))] if size >= 8 else []
    starts = [address for address, _ in places]
    with open(f"/proc/{target.pid}/mem", "r+b", buffering=0) as memory:
        for seed in range(SEEDS):
            generator, undo = random.Random(seed), []
            for start, size in generator.sample(places, generator.choice([3, 30, 300])):
                address = start + 8 * generator.randrange(size // 8)
                undo.append((reader.memory.read(address, 8), address))
                word = garbage(generator, address, reader.memory.pointer(address), starts)
                os.pwrite(memory.fileno(), word, address)
            exercise(reader)
            with suppress(ReadError), closing(ProcessReader(target.pid)) as fresh:
                exercise(fresh)
            for word, address in reversed(undo):
                os.pwrite(memory.fileno(), word, address)
    # A real stack changes only under the GIL, so the reader owes no new walk until that has changed hands.
    exercise(reader)
    os.kill(target.pid, signal.SIGCONT)
    target.proceed()
    latecomer = target.report()
    stop(target)
    # Spoiled constants of live code cannot be told from true ones. Only code that is new must be exact.
    tids = {thread["tid"] for thread in (*expected.values(), latecomer)}
    read_until(reader, lambda: tids <= {thread.tid for thread in reader.threads if thread.stack.frames})
    (stack,) = [thread.stack for thread in reader.threads if thread.tid == latecomer["tid"]]
    assert latecomer["frames"][-2] in frames_of(stack)


def name_of_the_code_type(reader):
    reader.read()
    return next(kind for kind, name in reader._objects._type_names.items() if name == "code") + TYPE_NAME


def main_interpreter(reader):
    return reader._runtime.address + reader._runtime.layout.runtime_interpreter


@pytest.mark.parametrize("pointer", [name_of_the_code_type, main_interpreter])
@pytest.mark.parametrize("is_mapped", [True, False])
def test_one_wrong_pointer_is_not_remembered(play, attach, python, pointer, is_mapped):
    target, scout, expected = play(python, "in_loop", "everything")
    stop(target)
    address, reader = pointer(scout), attach(target.pid)
    with open(f"/proc/{target.pid}/mem", "r+b", buffering=0) as memory:
        word = scout.memory.read(address, 8)
        wrong = scout._runtime.address if is_mapped else 8
        os.pwrite(memory.fileno(), wrong.to_bytes(8, "little"), address)
        exercise(reader)
        assert not any(thread.stack.frames for thread in reader.threads)
        os.pwrite(memory.fileno(), word, address)
    frames = {thread["tid"]: thread["frames"] for thread in expected.values()}
    read_until(reader, lambda: frames == {t.tid: frames_of(t.stack) for t in reader.threads if not t.is_main})
    scout.read()
    read_until(reader, lambda: reader._gil == scout._gil)


def test_garbage_in_passing_is_survived(play, python, monkeypatch):
    _, reader, _ = play(python, "in_loop", "short_steps")
    exercise(reader)
    generator, addresses = random.Random(0), [0]

    def spoiling(function):
        def spoiled(memory, where, size):
            data = function(memory, where, size)
            if size < 8 or generator.random() > 0.1:
                return data
            at = 8 * generator.randrange(size // 8)
            addresses.append(int.from_bytes(data[at : at + 8], "little"))
            return data[:at] + garbage(generator, addresses[-1], addresses[-1], addresses) + data[at + 8 :]

        return spoiled

    with monkeypatch.context() as patch:
        patch.setattr(Memory, "read", spoiling(Memory.read))
        patch.setattr(Memory, "gather", spoiling(Memory.gather))
        for _ in range(8 * SEEDS):
            exercise(reader)
        while not (reader.failed_reads or reader.repaired_reads):  # most garbage lands in unused fields
            exercise(reader)
    exercise(reader)
    read_until(reader, lambda: [bool(thread.stack.frames) for thread in reader.threads] == [True])
