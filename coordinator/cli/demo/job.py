"""The demo's job. It has no profiling code. One of its four shards is fed broken records."""

from __future__ import annotations

import difflib
import json
import time
from pathlib import Path
from typing import Any

import ray

FIELDS = ["customer_identifier", "purchase_timestamp", "product_description", "amount_in_cents"]
BROKEN_SHARD = 2


def fetch_batch(shard_index: int) -> list[str]:
    time.sleep(0.04)  # stands in for the network
    fields = [name.replace("_", "-").title() for name in FIELDS] if shard_index == BROKEN_SHARD else FIELDS
    return [json.dumps(dict.fromkeys(fields, number)) for number in range(2000)]


def repair_record(record: dict[str, Any]) -> dict[str, Any]:
    return {difflib.get_close_matches(name, FIELDS, 1)[0]: value for name, value in record.items()}


def parse_batch(lines: list[str]) -> list[dict[str, Any]]:
    records = [json.loads(line) for line in lines]
    return [record if FIELDS[0] in record else repair_record(record) for record in records]


def add_up(records: list[dict[str, Any]]) -> int:
    return sum(record["amount_in_cents"] for record in records)


def shard(shard_index: int, folder: Path) -> None:
    (folder / f"shard-{shard_index}").touch()
    while True:
        add_up(parse_batch(fetch_batch(shard_index)))


def start(folder: Path) -> list[Any]:
    """Returns once all shards run."""
    refs = [ray.remote(shard).options(name=f"shard {index}").remote(index, folder) for index in range(4)]
    while len(list(folder.glob("shard-*"))) < len(refs):
        ray.get(ray.wait(refs, timeout=0.1)[0])  # a shard ends only by failing
    return refs
