"""The watch's input, as people type it."""

from datetime import datetime, timedelta, timezone

import pytest

from coordinator.request.watching import Range, WatchRequest

NOW = 1_700_000_000.0  # 2023-11-14 22:13:20 UTC


@pytest.mark.parametrize(
    "typed",
    [
        "10m",
        " 10 Minutes ago ",
        "-600s",
        timedelta(minutes=10),
        NOW - 600,
        "1699999400",
        "2023-11-14T22:03:20Z",
        "2023-11-14 23:03:20.0+01:00",
        "2023-11-14t23:03:20 01:00",
        "2023-11-14 22:03:20 UTC",
        datetime(2023, 11, 14, 22, 3, 20, tzinfo=timezone.utc),
        datetime.fromtimestamp(NOW - 600),
        datetime.fromtimestamp(NOW - 600).isoformat(),
    ],
)
def test_a_moment_in_each_of_its_forms(typed):
    assert Range.of(typed).at(NOW) == (NOW - 600, NOW)


@pytest.mark.parametrize(
    "typed", [600, "10", NOW * 1000, "", "soon", "2023-13-01", "nan", None, True, "1e999h"]
)
def test_what_is_no_moment_is_refused_with_the_forms_that_are(typed):
    with pytest.raises(ValueError, match=r"^since must be an age such as '10m', epoch seconds"):
        Range.of(typed)


def test_a_range_ends_now_at_the_latest_and_runs_forwards():
    assert Range.of("2d", NOW + 50).at(NOW) == (NOW - 2 * 86400, NOW)
    with pytest.raises(ValueError, match="since must be before until"):
        Range.of("5m", "10m").at(NOW)


@pytest.mark.parametrize(
    "url", ["ftp://a.example/T0K3N", "a.example/T0K3N", "http:///T0K3N", "http://a:b/T0K3N", 3]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match=r"^notify must be an http") as refusal:
        WatchRequest(notify=url)
    assert "T0K3N" not in str(refusal.value)


def test_a_request_is_normalised_and_does_not_show_its_url():
    request = WatchRequest("50 MS", notify=" 'https://a.example/T0K3N' ")
    assert (request.interval, request.notify) == (0.05, "https://a.example/T0K3N")
    assert "T0K3N" not in repr(request)
    with pytest.raises(ValueError, match=r"interval must be from 0\.01 s to 1 s"):
        WatchRequest(5)
