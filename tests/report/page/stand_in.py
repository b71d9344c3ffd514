"""The page's routes without a cluster, under a path prefix. A test sets what they answer."""

from pathlib import Path

from aiohttp import web

import coordinator
from coordinator.profile.file_format import summarize
from coordinator.report import queries
from coordinator.web.fields import options
from tests.report.page import scenes
from tests.support.serving import serving

STATIC = Path(coordinator.__file__).parent / "report" / "static"
POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"
NEW_ID = "f" * 16


def refusal(status, error, message):
    return web.json_response({"error": error, "message": message}, status=status)


def _answer_of_another(request, status):
    if not status:
        request.transport.abort()
    return web.Response(status=status or 500, text="Not rayflame")


class StandIn:
    def __init__(self):
        self.session = {"through_dashboard": False, "get_starts_sampling": False, "dashboard_url": None}
        self.targets = scenes.targets()
        self.timeline = scenes.timeline()
        self.dump = scenes.snapshot()
        self.profiles = {}  # id -> (status, profile)
        self.token = None
        self.codes = set()
        self.failures = {}  # route -> the arguments of `refusal`, or a status as for `outage`
        self.outage = None  # the status with which something else answers every route, or 0 for no answer
        self.dumps = {}
        self.actions = []  # (method, route, fields) of whatever starts, stops or dumps

    def put(self, profile, **status):
        whole = {**summarize(profile), "state": "done", "window": 5.0, **status}
        self.profiles[whole["id"]] = whole, profile
        return f"{self.url}#profile={whole['id']}"

    def __enter__(self):
        app = web.Application()
        app.router.add_get("/flame/", self._page)
        app.router.add_static("/flame/static/", STATIC)
        app.router.add_route("*", "/flame/api/{route:.*}", self._api)
        self._serving = serving(app)
        self.url = f"http://127.0.0.1:{self._serving.__enter__()}/flame/"
        return self

    def __exit__(self, *_):
        self._serving.__exit__(None, None, None)

    async def _page(self, _):
        return web.FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": POLICY})

    async def _api(self, request):
        method, route = request.method, request.match_info["route"]
        fields = await request.json() if request.can_read_body else dict(request.query)
        if self.outage is not None:
            return _answer_of_another(request, self.outage)
        if route == "login":
            return self._log_in(fields)
        if self.token and "login" not in request.cookies:
            return refusal(401, "unauthorized", "Log in first.")
        if route in self.failures:
            failure = self.failures[route]
            return _answer_of_another(request, failure) if isinstance(failure, int) else refusal(*failure)
        if method != "GET" or route.endswith(("start", "stop", "dump", "look_back")):
            self.actions.append((method, route, fields))
        match method, route.split("/"):
            case _, ["session" | "targets" | "timeline" as name]:
                return web.json_response(getattr(self, name))
            case _, ["watch", *_]:
                self.timeline["watch"]["watching"] = method == "POST" or route.endswith("start")
                return web.json_response(self.timeline["watch"])
            case _, ["look_back"]:
                self.put(scenes.shards(), id=fields["since"])
                return web.json_response(self.profiles[fields["since"]][0])
            case _, ["dump"]:
                name = str(len(self.actions))
                return web.Response(body=self.dumps.setdefault(name, queries.dump(self.dump, name)))
            case _, ["dumps", known] if known in self.dumps:
                return web.Response(body=self.dumps[known])
            case ("POST", ["profiles"]) | ("GET", ["start"]):
                self.put(scenes.nothing(), id=NEW_ID, state="sampling", seconds=0, requests=1)
                return web.json_response({"id": NEW_ID}, status=202)
            case _, ["profiles"]:
                return web.json_response({"profiles": [status for status, _ in self.profiles.values()]})
            case _, ["profiles", known, "data" | "pairing" | "export" as name] if known in self.profiles:
                return self._query(getattr(queries, name), self.profiles[known][1], options(request, *fields))
            case _, ["profiles", known, *rest] if known in self.profiles:
                status = self.profiles[known][0]
                if method == "DELETE" or rest == ["stop"]:
                    status["requests"] = status.get("requests", 1) - 1
                    status["state"] = "sampling" if status["requests"] and "if_alone" in fields else "done"
                return web.json_response(status)
        return refusal(404, "not_found", "There is no such profile.")

    def _query(self, answer, profile, given):
        if other := given.pop("against", given.get("baseline")):
            given["baseline"] = self.profiles[other][1]
        return web.Response(body=answer(profile, **given))

    def _log_in(self, fields):
        if fields.get("token") != self.token and fields.get("code") not in self.codes:
            return refusal(401, "unauthorized", "That token or code is not valid.")
        self.codes.discard(fields.get("code"))
        response = web.json_response({})
        response.set_cookie("login", "yes")
        return response
