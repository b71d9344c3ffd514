"""The actor that samples one node."""

from __future__ import annotations

import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

import ray

from rayflame_workers import cpython, protocol
from rayflame_workers.attribution import tagger
from rayflame_workers.attribution.process import Abilities
from rayflame_workers.ray_private import core_layout
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import NodeRecord
from rayflame_workers.sampling.batches import BatchMaker
from rayflame_workers.sampling.diagnosis import Diagnosis, diagnose
from rayflame_workers.sampling.mixed import MixedMode
from rayflame_workers.sampling.sampler import Sampler, Sampling
from rayflame_workers.sampling.survey import SURVEY_SECONDS, Survey
from rayflame_workers.sampling.works import Works


class Agent:
    def __init__(self, node: NodeRecord) -> None:
        self._node_id = node.node_id
        self._cluster = Cluster(ray.get_runtime_context().gcs_address)
        self._survey = Survey(self._cluster, node)
        self._sampler = Sampler(self._survey)
        self._sampler.abilities = _check_self()
        self._works = Works(self._cluster, self._survey)
        self._rounds: dict[str, Sampling] = {}
        self._ended_early: set[str] = set()
        sys.setswitchinterval(0.001)  # packing a batch must not make a tick late
        for part in (self._survey, self._sampler):
            threading.Thread(target=part.run, daemon=True).start()

    def ready(self, selection: protocol.Selection) -> None:
        abilities = self._sampler.abilities
        try:
            if abilities.layout:
                tagger.verify(abilities.layout, f"{__name__}.Agent.ready")
        except cpython.ReadError as error:
            self._sampler.abilities = abilities._replace(layout=None, layout_fault=str(error))
        self._sampler.prepare(selection)

    def sample(self, packed_request: bytes) -> Iterator[bytes]:
        """Streams the batches of one round."""
        request = protocol.unpack_request(packed_request)
        batches = BatchMaker(request, self._node_id, self._cluster, self._works)
        packer = protocol.BatchPacker()
        mixed = MixedMode(request, batches) if request.native else None
        sampling = self._rounds[request.stream] = self._sampler.begin(
            request, mixed.observe if mixed else None
        )
        try:
            if request.stream in self._ended_early:
                self._sampler.finish(sampling)
            while True:
                batches.watch(list(sampling.wanted))
                with suppress(queue.Empty):
                    cut = sampling.cuts.get(timeout=SURVEY_SECONDS)
                    if isinstance(cut, Exception):
                        raise cut
                    yield packer.pack((mixed or batches).make(cut))
                    if cut.final:
                        return
        finally:
            self._sampler.finish(sampling)
            self._rounds.pop(request.stream, None)
            self._ended_early.discard(request.stream)
            if mixed:
                mixed.close()

    def diagnose(self) -> Diagnosis:
        return diagnose(self._sampler.processes(), self._sampler.abilities)

    def finish(self, stream: str) -> None:
        """Ends a stream now. Its last batch follows."""
        self._ended_early.add(stream)  # in case this call overtook `sample`
        if sampling := self._rounds.get(stream):
            self._sampler.finish(sampling)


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
