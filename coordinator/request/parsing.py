"""Reads ids, counts and times as people type them. Every refusal names the field."""

from __future__ import annotations

import math
import re
import reprlib
from datetime import date, datetime, timedelta
from numbers import Integral, Real

from coordinator.request.limits import MAX_NAME_LENGTH
from rayflame_workers.ray_private.records import JOB_ID_DIGITS, LONG_ID_DIGITS, TASK_ID_DIGITS

_SHORTEST_PREFIX = 4
_EPOCHS = (1e9, 1e10)  # from 2001 to 2286, which tells a moment from an age and from milliseconds
_MOST_RESULTS = 100_000_000  # of one task; Ray numbers the objects of ray.put from there
_PASTED = re.compile(
    r"(?:objectref(?:generator)?|(?:task|actor|worker|node|job)_?id)\s*\((.*)\)", re.I | re.S
)
_PASTED_ACTOR = re.compile(r"actor\s*\(.*,(.*)\)", re.I | re.S)
_HEX = re.compile(r"[0-9a-f]+")
_TIME = re.compile(r"(.*?)\s*(us|µs|ms|s|sec|secs|seconds?|m|min|mins|minutes?|h|hours?|d|days?)?", re.S)
_UNIT_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "d": 86400.0, "day": 86400.0, "days": 86400.0}
_UNIT_SECONDS |= dict.fromkeys(("h", "hour", "hours"), 3600.0)
_UNIT_SECONDS |= dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0)

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 100


def refuse(field: str, expected: str, value: object) -> ValueError:
    return ValueError(f"{field} must be {expected}, not {_brief.repr(value)}.")


def parse_text(field: str, value: object, expected: str = "text") -> str:
    if not isinstance(value, str) or not value.strip():
        raise refuse(field, expected, value)
    if len(value) > MAX_NAME_LENGTH:
        raise refuse(field, f"at most {MAX_NAME_LENGTH} characters long", value)
    return value.strip()


def parse_id(field: str, value: object, longest: int = LONG_ID_DIGITS) -> str:
    """A whole id or its beginning, in lower case."""
    expected = f"an id: {_SHORTEST_PREFIX} to {longest} hex digits"
    text = parse_text(field, value, expected).strip("'\"")
    pasted = _PASTED.fullmatch(text) or _PASTED_ACTOR.fullmatch(text)
    digits = (pasted[1] if pasted else text).strip().lower()
    if not _HEX.fullmatch(digits) or not _SHORTEST_PREFIX <= len(digits) <= longest:
        raise refuse(field, expected, value)
    return digits


def parse_job(value: object) -> str:
    """A whole job id, in lower case. Other text stays as typed, since any text can be a submission id."""
    text = parse_text("job_id", value, "a job id or a submission id")
    bare = text.strip("'\"")
    pasted = _PASTED.fullmatch(bare)
    digits = (pasted[1] if pasted else bare).strip().lower()
    is_id = is_id_prefix(digits) and (
        len(digits) == JOB_ID_DIGITS or (pasted and len(digits) < JOB_ID_DIGITS)
    )
    return digits if is_id else text


def parse_task_id(value: object) -> str:
    """An object's id begins with the id of the task that made it."""
    digits = parse_id("task_id", value)
    if TASK_ID_DIGITS < len(digits) < LONG_ID_DIGITS:
        raise refuse("task_id", f"a task id of {TASK_ID_DIGITS} hex digits or an ObjectRef", value)
    index = int.from_bytes(bytes.fromhex(digits[TASK_ID_DIGITS:]), "little")
    if index > _MOST_RESULTS:
        raise ValueError(
            f"task_id {digits} is no task's result, but an object from ray.put, a worker or a node. "
            "Pass what .remote() returned, or profile it as an executor."
        )
    return digits[:TASK_ID_DIGITS]


def parse_task_or_vertex(value: object) -> str:
    """Short hex text stays as typed, since `face` may be a function as well as the beginning of an id."""
    text = parse_text("task_id", value, "an ObjectRef, a task id, a list of those, or a vertex name")
    bare = text.strip("'\"")
    if _PASTED.fullmatch(bare) or (len(bare) >= TASK_ID_DIGITS and _HEX.fullmatch(bare.lower())):
        return parse_task_id(text)
    return text


def is_id_prefix(text: str) -> bool:
    return len(text) >= _SHORTEST_PREFIX and bool(_HEX.fullmatch(text.lower()))


def parse_count(field: str, value: object, least: int = 1) -> int:
    number = value
    if isinstance(value, str) and re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", value):
        number = int(value)
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < least:
        raise refuse(field, f"a whole number of at least {least}", value)
    return int(number)


def parse_number(field: str, value: object, expected: str = "a number above 0") -> float:
    try:
        number = float(value) if isinstance(value, str | Real) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not 0 < number < math.inf:
        raise refuse(field, expected, value)
    return number


def parse_share(field: str, value: object) -> float:
    text = str(value).strip() if isinstance(value, str | Real) else ""
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise refuse(field, "a share from 0 to below 1, such as 0.001 or '0.1%'", value)
    return share


def parse_seconds(field: str, value: object, may_be_zero: bool = False) -> float:
    expected = "a time above 0, such as 0.05, '50ms' or '2s'"
    if not isinstance(value, str):
        return parse_number(field, value, expected)
    match = _TIME.fullmatch(parse_text(field, value, expected).lower())
    assert match  # the pattern takes any text
    if may_be_zero and re.fullmatch(r"0+\.?0*", match[1]):
        return 0.0
    try:
        number = parse_number(field, match[1])
    except ValueError:
        raise refuse(field, expected, value) from None
    # Rounded, so that "50ms" and 0.05 are equal requests.
    return float(f"{number * _UNIT_SECONDS.get(match[2], 1.0):.15g}")


def parse_moment(field: str, value: object) -> float:
    """Epoch seconds. An age comes back negative, to be counted from the head's clock."""
    expected = "an age such as '10m', epoch seconds, a datetime, or ISO text such as '2025-01-31 03:00'"
    try:
        if isinstance(value, timedelta):
            return -abs(value.total_seconds())
        if isinstance(value, str):
            text = parse_text(field, value).strip("'\"").lower()
            age = text.removeprefix("-").removesuffix("ago").strip()
            if text == "now":
                return 0.0
            if re.match(r"\d{4}-", text):
                return _epoch_of_iso(text.upper())
            if age[-1:].isalpha():
                return -parse_seconds(field, age, may_be_zero=True)
        if isinstance(value, date):
            return (value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])).timestamp()
        if _EPOCHS[0] <= (number := parse_number(field, value)) < _EPOCHS[1]:
            return number
    except (ValueError, OverflowError, OSError):
        pass
    raise refuse(field, expected, value)


def _epoch_of_iso(text: str) -> float:
    # Python 3.10 reads neither a Z nor every length of fraction. In a query, a plus arrives as a space.
    text = re.sub(r"\s*(Z|UTC)$", "+00:00", re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", text))
    text = re.sub(r"\.(\d+)", lambda fraction: "." + fraction[1][:6].ljust(6, "0"), text)
    if (moment := datetime.fromisoformat(text).timestamp()) <= 0:
        raise ValueError
    return moment


def parse_flag(field: str, value: object) -> bool:
    words = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
    flag = words.get(value.strip().lower()) if isinstance(value, str) else value
    if not isinstance(flag, bool):
        raise refuse(field, "true or false", value)
    return flag
