"""Ray's private file, function, class and thread names, as they show in stacks and records.

A function is its import-relative file and its unqualified name, since Python 3.10 has no other.
This module imports nothing of Ray, so saved profiles open quickly.
"""

from __future__ import annotations

import re

PACKAGE = "ray/"
SERVE_PACKAGE = "ray/serve/"
DATA_PACKAGE = "ray/data/"
BATCH_FETCHING = ("ray/data/_internal/block_batching/iter_batches.py", "ray/data/_internal/iterator/")
POOL_PACKAGE = "ray/util/multiprocessing/"  # its callers join a thread of Ray's, which has the references
RUNNER_PACKAGES = ("ray/train/", "ray/tune/")  # their drivers poll the workers
SERIALIZATION_FILES = ("ray/_private/serialization.py", "ray/cloudpickle/")
# These send a remote function's or class's own code to the workers.
EXPORTERS = ("pickle_dumps", "export", "export_actor_class", "fetch_and_register_remote_function")
SUBMISSION_FILES = ("ray/remote_function.py", "ray/actor.py")
API_FILE = "ray/_private/worker.py"  # has `get`, `wait` and `put`
PLAIN_METHOD_FILE = "ray/_private/async_compat.py"  # puts an async actor's plain `def` on its loop

CYTHON_FILE = "_raylet.pyx"
# What these call is Ray's own work, also in a library: its controllers, and the servers that Serve runs on.
HOUSEKEEPING = (
    *(f"ray/serve/_private/{name}" for name in ("controller.py", "proxy", "router.py", "long_poll.py")),
    "ray/train/v2/_internal/execution/controller/",
    "ray/data/_internal/stats.py",
    "ray/dashboard/",
    "uvicorn/",
)
SERVE_LIBRARIES = ("anyio", "fastapi", "grpc", "starlette")  # they stand between Serve and a handler

MAIN_LOOP = (API_FILE, "main_loop")
SERVE_LOOP = ("ray/serve/_private/replica.py", "_run_user_code_event_loop")
QUEUE_GET = ("ray/util/queue.py", "get")

# These only pass a call on.
WRAPPERS = {
    MAIN_LOOP,
    ("ray/_private/workers/default_worker.py", "<module>"),
    ("ray/_private/function_manager.py", "actor_method_executor"),
    (PLAIN_METHOD_FILE, "wrapper"),
    ("ray/_private/auto_init_hook.py", "auto_init_wrapper"),
    ("ray/_private/client_mode_hook.py", "wrapper"),
    ("ray/util/tracing/tracing_helper.py", "_resume_span"),
    ("ray/util/tracing/tracing_helper.py", "_function_with_tracing"),
}
# Ray's work around a task.
TASK_CHORES = {
    (API_FILE, "deserialize_objects"),
    ("ray/_private/serialization.py", "serialize"),
    ("ray/_private/function_manager.py", "get_execution_info"),
    ("ray/_private/function_manager.py", "load_actor_class"),
}
# A driver that starts its own cluster is the parent of the programs in these folders.
DAEMON_PATHS = ("/ray/core/", "/ray/dashboard/", "/ray/_private/", "/ray/autoscaler/", "/ray/util/client/")
# The command line of the dashboard's processes, which become drivers in order to start jobs.
DASHBOARD_COMMAND = re.compile(
    r"ray::DashboardAgent|ray-dashboard-\w+-\d+ |\S+ -u \S+/ray/dashboard/agent\.py "
)
RAYLET = "raylet"  # its process's name
PRELOAD_VARIABLE = "RAY_preload_python_modules"
RUNTIME_ENV_FOLDER = "runtime_resources"  # holds what a runtime env has brought to a node

LOOP_THREAD = "AsyncIO Thread"  # begins the name of an async actor's event loop thread

INTERNAL_NAMESPACE = "_ray_internal_"  # begins the namespace of Ray's own drivers
SUBMISSION_KEY = "job_submission_id"  # in a job's metadata
JOB_SUPERVISOR = "JobSupervisor"  # the dashboard's actor that runs a submitted job's command
GROUP_READY_TASK = "bundle_reservation_check_func"  # `PlacementGroup.ready()`, in a Ray where that is a task

SERVE_REPLICA = re.compile(r"ServeReplica:((?:.*:)?(.+))")
DATA_ACTOR = re.compile(r"MapWorker\((.*)\)")
GRAPH_CALL = "__ray_call__"  # the one endless call in which an actor runs its part of a compiled graph
DATA_TASK = "_map_task"
TRAIN_WORKER = "RayTrainWorker"
TRAINING_THREAD = re.compile(r"TrainingThread\((.*)\)")
TRAIN_WORKER_LOG = "ray-train-sys-worker-"
TRAIN_LOG_RANK = re.compile(rb'"world_rank": *"?(\d+)')
TUNE_TRIAL = "ImplicitFunc"
TRIAL_FOLDER = re.compile(r".*?_[0-9a-f]{5}_\d{5}|.*?_[0-9a-f]{8}(?=_\d)")
