"""The real routes and their guard in a browser, with only the coordinator stood in for."""

import re
import ssl
import subprocess
from contextlib import contextmanager

import aiohttp
import pytest
from aiohttp import web
from playwright.sync_api import expect

from coordinator.profile.file_format import summarize
from coordinator.remote.metrics import Durations
from coordinator.remote.settings import Settings
from coordinator.request.errors import TargetNotFound
from coordinator.web.link import Site
from coordinator.web.login import LoginCodes
from coordinator.web.server import make_app
from rayflame_workers.ray_private import auth, session
from tests.report.page import scenes
from tests.report.page.reading import expect_focus, press_button
from tests.support.browser import download, open_page
from tests.support.serving import serving

PREFIX = "/team/rayflame"


class Coordinator:
    def __init__(self, **settings):
        self.settings = Settings(**settings)

    async def call(self, method, *arguments):
        profile = scenes.shards()
        status = {**summarize(profile), "state": "done", "window": None}
        match method.__name__:
            case "query":
                return arguments[1](profile)
            case "dump":
                return arguments[1](scenes.snapshot())
            case "find_process":
                raise TargetNotFound("Process 7 has <b>ended</b>.")
        answers = {"targets": scenes.targets(), "statuses": [status], "status": status, "begin": profile.id}
        return answers[method.__name__]


@contextmanager
def routes(has_token=False, **settings):
    site = Site(Coordinator(**settings), Durations(), LoginCodes(), has_token, None)
    with serving(make_app(site)) as port:
        yield site, f"http://127.0.0.1:{port}"


@contextmanager
def proxy(upstream, tls=None, prefix=""):
    """As nginx does by default, it puts the upstream's address into `Host`."""

    async def pass_on(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        url, body = f"{upstream}/{request.match_info['rest']}", await request.read()
        async with aiohttp.request(
            request.method, url, params=request.query, headers=headers, data=body
        ) as reply:
            return web.Response(body=await reply.read(), status=reply.status, headers=reply.headers)

    app = web.Application()
    app.router.add_route("*", prefix + "/{rest:.*}", pass_on)
    with serving(app, tls) as port:
        yield f"{'https' if tls else 'http'}://localhost:{port}{prefix}/"


@pytest.fixture
def tls(tmp_path):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key"
    command = f"openssl req -x509 {key} -out certificate -subj /CN=localhost"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    return context


def test_everything_works_behind_a_tls_proxy_with_a_path_prefix(browser, tls, monkeypatch):
    monkeypatch.setattr(auth, "own_token", lambda: "secret")
    monkeypatch.setattr(auth, "is_valid", lambda token: token == "secret")
    with (
        routes(has_token=True, allow_hosts=("localhost",)) as (site, upstream),
        proxy(upstream, tls, PREFIX) as url,
        open_page(browser, ignore_https_errors=True) as page,
    ):
        page.goto(f"{url}#code={site.codes.issue()}")
        press_button(page, "Profile shard")
        expect_focus(page, "200 samples")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        page.get_by_role("button", name="Export").click()
        name, _ = download(page.get_by_role("link", name="Folded stacks"))
        assert name.startswith(scenes.shards().id)
        page.get_by_role("link", name="Thread dump").click()
        expect(page).to_have_url(re.compile("taken="))
        page.reload()
        expect(page.get_by_role("article").first).to_contain_text("checkpoint")
        assert len(site.dumps) == 1


def test_a_proxy_that_was_not_allowed_is_told_how(page):
    with routes() as (_, upstream), proxy(upstream, prefix=PREFIX) as url:
        page.goto(url)
        press_button(page, "Profile shard")
        expect(page.get_by_role("alert")).to_contain_text("--allow-host NAME")


def test_rays_link_on_what_has_ended_opens_a_page_that_leads_on(page):
    with routes(allow_get=True) as (_, upstream), proxy(f"{upstream}/dashboard") as url:
        page.goto(f"{url}worker/cpu_profile?pid=7&node_id=abc")
        expect(page.get_by_role("alert")).to_have_text("Process 7 has <b>ended</b>.")
        page.get_by_role("link", name="See what runs now").click()
        expect(page.get_by_role("button", name="Profile shard")).to_be_enabled()


def test_the_entry_fits_into_rays_bar_at_1280_pixels(page):
    async def rays_own(request):
        path = session.dashboard_index().parent / request.match_info["path"]
        if path.name == "grafana_health":  # adds the entry Metrics, which fills the bar
            return web.json_response({"data": {"grafanaHost": "none", "dashboardUids": {}}})
        return web.json_response({}) if path.name == "authentication_mode" else web.FileResponse(path)

    app = make_app(Site(Coordinator(), Durations(), LoginCodes(), False, None))
    app.router.add_get("/dashboard/{path:.+}", rays_own)
    page.set_viewport_size({"width": 1280, "height": 720})
    with serving(app) as port:
        page.goto(f"http://127.0.0.1:{port}/dashboard/#/jobs")
        for name in ("Flame graphs", "Metrics"):
            expect(page.get_by_role("link", name=name)).to_be_visible()
        sticks_out = """entry => [...entry.parentElement.children].filter(
            each => each.offsetHeight > (each.matches("p") ? 30 : entry.parentElement.offsetHeight)
        ).length"""
        assert page.locator("#rayflame-entry").evaluate(sticks_out) == 0
