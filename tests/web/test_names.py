"""The names that the server answers to, behind a proxy or as a service."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestClient, TestServer

from coordinator.remote.metrics import Durations
from coordinator.remote.settings import Settings, parse_names
from coordinator.web.link import Site
from coordinator.web.login import LoginCodes
from coordinator.web.server import make_app


def ask(settings, headers):
    async def get():
        site = Site(SimpleNamespace(settings=settings), Durations(), LoginCodes(), False, None)
        async with TestClient(TestServer(make_app(site))) as client:
            return await (await client.get("/api/session", headers=headers)).json()

    return asyncio.run(get())


@pytest.mark.parametrize(
    ("bound", "headers", "name", "refusal"),
    [
        ("0.0.0.0", {"Host": "head-svc.ml:8266"}, "head-svc.ml", "foreign_host"),
        (
            "127.0.0.1",
            {"Host": "Flame.example.", "Origin": "https://flame.example"},
            "flame.example",
            "foreign_host",
        ),
        ("127.0.0.1", {"Origin": "https://flame.example:8443"}, "flame.example", "foreign_origin"),
    ],
    ids=["service", "proxy", "proxy that rewrites Host"],
)
def test_the_refusal_names_the_setting_that_lifts_it(bound, headers, name, refusal):
    refused = ask(Settings(host=bound, allow_hosts=("other.example",)), headers)
    assert refused["error"] == refusal
    assert "--allow-host" in refused["message"] and name in refused["message"]
    assert "version" in ask(Settings(host=bound, allow_hosts=(name,)), headers)


@pytest.mark.parametrize(
    "header",
    [
        {"Origin": "https://evil.example"},
        {"Origin": "https://flame.example:1", "Sec-Fetch-Site": "same-site"},
    ],
)
def test_an_allowed_name_lets_no_other_page_in(header):
    answer = ask(Settings(allow_hosts=("flame.example",)), {"Host": "flame.example"} | header)
    assert answer["error"] == "foreign_origin"


@pytest.mark.parametrize(
    "typed",
    ["b.ml, A.example", [" https://a.example:8443/flame/ ", "b.ml:8266"], ("a.example.", "b.ml", "B.ML")],
)
def test_names_as_people_type_them(typed):
    assert parse_names("allow_hosts", typed) == ("a.example", "b.ml")


@pytest.mark.parametrize("typed", ["*", "*.example", "", 3, [None], "a.example:port"])
def test_what_is_no_name_is_refused(typed):
    with pytest.raises(ValueError, match=r"^allow_hosts must be"):
        parse_names("allow_hosts", typed)
