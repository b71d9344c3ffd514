"""The load and the memory of NVIDIA GPUs, through NVML. That asks the driver, and makes no CUDA context."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rayflame_workers.gauges import GPU_BUSY, GPU_MEMORY, Gauge
from rayflame_workers.protocol import SLOT_SECONDS
from rayflame_workers.ray_private import stock

_STALE_SECONDS = 3.0


class Device(NamedTuple):
    number: int  # NVML's index
    handle: Any
    name: str
    uuid: str


class GpuMeter:
    """A driver's call can hang, so `run` gets a thread of its own."""

    def __init__(self, raylet_ids: list[str] | None) -> None:
        self.devices: list[Device] = []
        self._raylet_ids = raylet_ids
        self._nvml = stock.nvml()
        self._latest: tuple[float, dict[Gauge, int]] = 0.0, {}

    def run(self) -> None:
        self.open()
        while self.devices:
            self._latest = time.monotonic(), self.read()
            time.sleep(SLOT_SECONDS)

    def latest(self) -> dict[Gauge, int]:
        read_at, values = self._latest
        return values if time.monotonic() - read_at < _STALE_SECONDS else {}

    def open(self) -> None:
        """Without the library or a driver there are no devices."""
        nvml, found = self._nvml, []
        self._ask(nvml.nvmlInit)
        for index in range(self._ask(nvml.nvmlDeviceGetCount) or 0):
            if handle := self._ask(nvml.nvmlDeviceGetHandleByIndex, index):
                name, uuid = (
                    self._ask(each, handle) for each in (nvml.nvmlDeviceGetName, nvml.nvmlDeviceGetUUID)
                )
                found.append(Device(index, handle, name or "GPU", uuid or ""))
        self.devices = found

    def read(self) -> dict[Gauge, int]:
        """What a device does not support, as its load under MIG, is left out."""
        values = {}
        for index, handle, name, _ in self.devices:
            if rates := self._ask(self._nvml.nvmlDeviceGetUtilizationRates, handle):
                values[Gauge(GPU_BUSY, device=index, label=name, total=100)] = min(rates.gpu, 100)
            if memory := self._ask(self._nvml.nvmlDeviceGetMemoryInfo, handle):
                gauge = Gauge(GPU_MEMORY, device=index, label=name, total=memory.total >> 20)
                values[gauge] = memory.used >> 20
        return values

    def device_at(self, place: int) -> int | None:
        """NVML's index of the raylet's GPU at that place. NVML's pids are no guide in a container."""
        ids = self._raylet_ids
        wanted = str(place) if ids is None else ids[place].strip() if place < len(ids) else ""
        for device in self.devices:
            if wanted == str(device.number) or (wanted.startswith("GPU-") and device.uuid.startswith(wanted)):
                return device.number
        return None

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except self._nvml.NVMLError:
            return None
