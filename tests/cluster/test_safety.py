"""Who may ask, and what no request can do."""

import json
import os
import random
import re
from pathlib import Path
from urllib.parse import quote

import jsonschema
import pytest
import ray

import coordinator
from coordinator.profile import file_format
from coordinator.request.limits import MAX_BODY_BYTES
from coordinator.web.server import make_app
from tests.support.clusters import ROOT, TOKEN
from tests.support.http import Client
from tests.support.jobs import rest, wait_for

ROUTES = [(route.method, route.resource.canonical) for route in make_app(None).router.routes()]
OPEN = {"/", "/static/{name}", "/api/login", "/dashboard/", "/dashboard/flame"}


def is_open(path):
    return path in OPEN or path.removeprefix("/dashboard/flame") in OPEN


def filled(path):
    return path.format(id="0" * 16, name="main.js", job_id="01000000", vertex="shard")[1:]


def test_without_the_token_only_the_login_and_static_files_answer(http):
    for token, refusal in ((None, 401), ("wrong", 403)):
        stranger = Client(http.base, token)
        for method, path in ROUTES:
            response = stranger.request(method, filled(path))
            assert (response.status_code == refusal) != is_open(path), (method, path)
    assert Client(http.base, None).request("GET", "dashboard/api/v0/tasks").status_code == 404


def test_a_foreign_host_or_origin_is_refused(http):
    for method, path in ROUTES:
        assert http.request(method, filled(path), {"Host": "evil.example"}).json()["error"] == "foreign_host"
        if method != "GET" or not is_open(path):
            for header in (
                {"Origin": "http://evil.example"},
                {"Origin": "null"},
                {"Sec-Fetch-Site": "cross-site"},
            ):
                assert http.request(method, filled(path), header).json()["error"] == "foreign_origin"
    assert http.request("GET", "api/session", {"Origin": http.base[:-1]}).ok


def test_a_link_logs_in_once_and_does_not_hold_the_token(http):
    link, stranger = coordinator.start().link(), Client(http.base, None)
    login = {"code": link.partition("#code=")[2]}
    cookies = stranger.request("POST", "api/login", json=login).cookies

    assert TOKEN not in link
    assert stranger.request("GET", "api/targets", cookies=cookies).ok
    assert stranger.request("POST", "api/login", json=login).status_code == 403


def test_only_rays_processes_can_be_sampled(http):
    node_id = ray.get_runtime_context().get_node_id()
    ask = lambda pid: http.request("GET", f"dashboard/worker/traceback?pid={pid}&node_id={node_id}")  # noqa: E731
    assert ask(os.getppid()).status_code == 410
    assert "test_only_rays_processes_can_be_sampled" in ask(os.getpid()).text


def test_neither_variables_nor_the_token_reach_files_or_logs(http, gate):
    @ray.remote
    def holds(secret):
        rest(gate)

    ref = holds.remote("swordfish".upper())
    gate.wait_for_arrivals(1)
    profile_id = http.finished(http.start(task_id=ref.hex(), max=5))["id"]
    assert http.request("GET", "api/targets", {"Authorization": f"Bearer {TOKEN}\x01"}).status_code == 400
    home = Path(os.environ["HOME"])
    saved = coordinator.load(home / "state" / "rayflame" / f"{profile_id}.rayflame")
    texts = [file_format.encode(saved, 0), json.dumps(http.get("api/dump")).encode()]
    texts += [path.read_bytes() for path in home.glob("ray/session_latest/logs/worker-*")]

    assert b"holds" in texts[0] and b"holds" in texts[1]
    assert not any(TOKEN.encode() in text or b"SWORDFISH" in text for text in texts)


def test_a_body_past_the_limit_is_refused(http):
    response = http.request("POST", "api/profiles", data=b" " * (MAX_BODY_BYTES + 1))
    assert (response.status_code, response.json()["error"]) == (413, "too_large")


ODD = [
    "",
    " ",
    "-1",
    "0",
    "1e999",
    "nan",
    "\uff19",
    "true",
    "../../etc/passwd",
    "\x00",
    "\ud800",
    "$(id)",
    "é" * 1500,
    "9" * 5000,
]
VALUES = [*ODD, None, True, -1, 1e308, 10**30, [], [[]], {}, ["abcd"], {"a": 1}]
NAMES = "task_id executor job_id max interval native cpu_budget code token vertex subtask view format frame"
NAMES += " baseline type subtaskindex pid node_id duration attempt_number if_alone details ray_frames"
NAMES += " since until target points notify"


@pytest.mark.parametrize("seed", range(2))
def test_no_request_gets_a_500(http, seed):
    rng = random.Random(seed)
    profile_id = http.finished(http.start(max=1))["id"]

    def odd_text():
        return quote(rng.choice(ODD), safe="", errors="surrogatepass")

    for _ in range(400):
        method, path = rng.choice(ROUTES)
        path = re.sub(r"\{\w+\}", lambda _: rng.choice([profile_id, odd_text()]), path)[1:]
        names = rng.sample(NAMES.split(), rng.randint(1, 2))
        query = "&".join(f"{name}={odd_text()}" for name in names if method != "POST")
        # A well-formed request would start a round, and one for an unknown name takes seconds to refuse.
        if path.endswith(("start", "dump")) and method == "GET":
            query += "&max=0"
        body = {name: rng.choice(VALUES) for name in names} | ({"max": 0} if "login" not in path else {})
        if not path.endswith("doctor"):
            response = http.request(
                method, f"{path}?{query}", data=json.dumps(body) if method == "POST" else None
            )
            assert response.status_code < 500, (method, path, query, body, response.text)


def test_the_openapi_file_describes_the_server(http, gate, watching):
    spec = json.loads((ROOT / "docs" / "openapi.json").read_text())
    described = {(method.upper(), path) for path, methods in spec["paths"].items() for method in methods}
    served = {(method, path.removeprefix("/dashboard/flame")) for method, path in ROUTES if "/flame/" in path}
    assert described == served

    ref = ray.remote(rest).remote(gate)
    gate.wait_for_arrivals(1)
    profile_id = http.finished(http.start(task_id=ref.hex(), max=5))["id"]
    known = {"id": profile_id, "name": "main.js", "job_id": ref.job_id().hex(), "vertex": "rest"}
    known |= {"frame": "rest", "baseline": profile_id, "subtask": "", "max": 1, "since": "1h"}
    wait_for(lambda: http.get("api/timeline")["jobs"])
    for method, path in sorted(described):
        operation = spec["paths"][path][method.lower()]
        parameters = [
            spec["components"]["parameters"][each["$ref"].rpartition("/")[2]]
            for each in operation.get("parameters", ())
        ]
        query = {
            each["name"]: known.get(each["name"], each["schema"].get("default", ""))
            for each in parameters
            if each["in"] == "query"
        }
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
        body = {"token": TOKEN} if path == "/api/login" else body
        if path == "/api/dumps/{id}":
            path = path.format(id=http.request("POST", "api/dump").json()["id"])
        response = http.request(method, "dashboard/flame" + path.format(**known), params=query, json=body)
        content = operation["responses"][str(response.status_code)]["content"]
        if "application/json" in content:
            jsonschema.validate(
                response.json(), {**content["application/json"]["schema"], "components": spec["components"]}
            )
    for each in http.get("api/profiles")["profiles"]:
        http.request("DELETE", f"api/profiles/{each['id']}")
