"""Profiling a job for as long as a block runs."""

from __future__ import annotations

import warnings
from types import TracebackType

import ray

from coordinator.client.service import Service, connect
from coordinator.remote.calls import CoordinatorCalls
from coordinator.report.profile import Profile
from coordinator.request.errors import ProfilerError
from coordinator.request.messages import ProfileCluster


class Recording:
    """What `record` returns. After the block, `profile` holds the result."""

    def __init__(self, interval: float, cpu_budget: float) -> None:
        self._options = ProfileCluster(1, interval, cpu_budget=cpu_budget)
        self._service: Service | None = None
        self._id = ""
        self._profile: Profile | None = None

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            raise ProfilerError("A recording has its profile only after its `with` block has ended.")
        return self._profile

    def __enter__(self) -> Recording:
        if self._service:
            raise ProfilerError("This recording has been used. Call record() again for another.")
        self._service = connect()
        job_id = ray.get_runtime_context().get_job_id()
        request = ProfileCluster(
            1, self._options.interval, job_id=job_id, cpu_budget=self._options.cpu_budget
        )
        self._id = self._service._ask(CoordinatorCalls.begin_recording, request)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._service
        try:
            if not ray.is_initialized():
                raise ProfilerError("Ray was shut down inside the recording. End the `with` block first.")
            self._service._ask(CoordinatorCalls.end, self._id)
            self._profile = self._service._result(self._id)
        except ProfilerError as failure:
            if error is None:
                raise
            # The block's own exception matters more.
            warnings.warn(f"The recording was lost: {failure}", RuntimeWarning, stacklevel=2)
