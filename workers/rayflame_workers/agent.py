"""The actor that samples one node."""

from __future__ import annotations

import gc
import os
import queue
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import ray

from rayflame_workers import cpython, protocol
from rayflame_workers.attribution import tagger
from rayflame_workers.attribution.process import Abilities
from rayflame_workers.attribution.waits import check_waits
from rayflame_workers.meters.board import Board
from rayflame_workers.meters.gpu import GpuMeter
from rayflame_workers.ray_private import core_layout, stock
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer
from rayflame_workers.ray_private.records import NodeRecord
from rayflame_workers.readers.permission import observe
from rayflame_workers.readers.sudo import Sudo
from rayflame_workers.sampling.batches import BatchMaker
from rayflame_workers.sampling.diagnosis import Diagnosis, diagnose
from rayflame_workers.sampling.loop import Loop
from rayflame_workers.sampling.mixed import MixedMode
from rayflame_workers.sampling.processes import Processes
from rayflame_workers.sampling.round import Round
from rayflame_workers.sampling.sampler import Sampler
from rayflame_workers.sampling.survey import SURVEY_SECONDS, Survey
from rayflame_workers.sampling.works import Works


class Agent:
    def __init__(self, node: NodeRecord) -> None:
        self._node_id = node.node_id
        cluster = Cluster(ray.get_runtime_context().gcs_address)
        gpus = GpuMeter(stock.raylet_gpu_ids())
        board = Board(gpus)
        with suppress(NoAnswer):
            board.monitor = cluster.memory_monitor(node)
        self._survey = survey = Survey(cluster, node, board)
        self._works = Works(cluster, survey)
        loop = Loop(time.monotonic, time.thread_time)
        self._processes = Processes(lambda: survey.members, loop.clock)
        self._processes.abilities = _check_waits(_check_self())
        self._processes.board = board
        self._sampler = Sampler(loop, self._processes, time.process_time, random.Random())
        self._is_verified = False
        self._rounds: dict[str, Round] = {}
        self._ended_early: set[str] = set()
        gc.freeze()  # or each full collection would hold up the ticks to go through all of Ray
        sys.setswitchinterval(0.001)  # packing a batch must not make a tick late
        threading.Thread(target=survey.run, args=[self._sampler.largest_budget], daemon=True).start()
        threading.Thread(target=loop.run, daemon=True).start()
        threading.Thread(target=gpus.run, daemon=True).start()

    def ready(self, selection: protocol.Selection) -> None:
        if selection.sudo:  # this agent was started for that request alone
            self._processes.abilities = self._processes.abilities._replace(sudo=Sudo())
        abilities = self._processes.abilities
        try:
            if abilities.layout and not self._is_verified:
                tagger.verify(abilities.layout, f"{__name__}.Agent.ready")
                self._is_verified = True
        except cpython.ReadError as error:
            self._processes.abilities = abilities._replace(layout=None, layout_fault=str(error))
        self._survey.catch_up()
        self._sampler.prepare(selection).result()

    def sample(self, packed_request: bytes) -> Iterator[bytes]:
        """Streams the batches of one round."""
        request = protocol.unpack_request(packed_request)
        batches = BatchMaker(request, self._node_id, self._survey, self._works)
        packer = protocol.BatchPacker()
        mixed = MixedMode(request, batches) if request.native else None
        round_ = self._rounds[request.stream] = self._sampler.begin(request, mixed.observe if mixed else None)
        try:
            if request.stream in self._ended_early:
                self._sampler.finish(round_)
            while True:
                try:
                    cut = round_.cuts.get(timeout=SURVEY_SECONDS)
                except queue.Empty:
                    cut = None
                if isinstance(cut, Exception):
                    raise cut
                batches.watch(round_.wanted)
                if cut:
                    yield packer.pack((mixed or batches).make(cut))
                    if cut.final:
                        return
        finally:
            self._sampler.finish(round_)
            self._rounds.pop(request.stream, None)
            self._ended_early.discard(request.stream)
            if mixed:
                mixed.close()

    def diagnose(self) -> Diagnosis:
        return diagnose(self._processes.all, self._processes.abilities, observe(os.getpid()))

    def finish(self, stream: str) -> None:
        """Ends a stream now. Its last batch follows."""
        self._ended_early.add(stream)  # in case this call overtook `sample`
        if round_ := self._rounds.get(stream):
            self._sampler.finish(round_)


def _check_waits(abilities: Abilities) -> Abilities:
    try:
        return abilities._replace(reference=check_waits())
    except cpython.ReadError as error:
        return abilities._replace(waits_fault=str(error))


def _check_self() -> Abilities:
    try:
        cpython.self_check()
        memory = cpython.Memory(os.getpid())
    except cpython.ReadError as error:
        return Abilities(reader_fault=str(error))
    try:
        return Abilities(core_layout.calibrate(memory, __name__, "Agent", "__init__"))
    except cpython.ReadError as error:
        return Abilities(layout_fault=str(error))
    finally:
        memory.close()
