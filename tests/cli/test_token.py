"""Finding the token, against a server that asks for one."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from coordinator.cli import main
from coordinator.cli.demo import beside


class Guarded(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response({None: 401, "Bearer right": 200}.get(self.headers["Authorization"], 403))
        self.end_headers()
        self.wfile.write(json.dumps({"through_dashboard": False, "profiles": []}).encode())


@pytest.fixture
def port(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("RAY_AUTH", "RAY_ADDRESS"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Guarded) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


def history(address):
    return CliRunner().invoke(main, ["list", "--profiles", "--address", address], catch_exceptions=False)


@pytest.mark.parametrize("place", ["RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "home"])
def test_a_token_is_used_with_the_mode_unset(port, monkeypatch, tmp_path, place):
    file = tmp_path / (".ray/auth_token" if place == "home" else "secrets/token")
    file.parent.mkdir()
    file.write_text("right\n")
    if place != "home":
        monkeypatch.setenv(place, " right\n" if place == "RAY_AUTH_TOKEN" else str(file))
    assert history(f"http://127.0.0.1:{port}").exit_code == 0


@pytest.mark.parametrize("scheme", ["http://", ""])
@pytest.mark.parametrize("path", [None, "/no/such/file"])
def test_no_token_is_exit_4_and_says_where_one_goes(port, monkeypatch, scheme, path):
    monkeypatch.setattr("rayflame_workers.ray_private.auth.token_is_required", lambda: True)
    if path:
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", path)
    done = history(f"{scheme}127.0.0.1:{port}")
    assert (done.exit_code, "RAY_AUTH_TOKEN" in done.stderr) == (4, True)


def test_a_demos_token_is_used_only_for_its_own_ports_and_only_while_it_runs(port, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("rayflame_workers.ray_private.session.keep_to_loopback", lambda: None)
    monkeypatch.setattr(
        "rayflame_workers.ray_private.auth.use_token",
        lambda token: monkeypatch.setenv("RAY_AUTH_TOKEN", token),
    )
    home, address = tmp_path / f"{beside.FOLDER_PREFIX}1", f"http://127.0.0.1:{port}"
    home.mkdir()
    with beside.announced(home, [port + 1], "right"):
        assert history(address).exit_code == 4
    with beside.announced(home, [port], "right"):
        pass
    assert history(address).exit_code == 4
    with beside.announced(home, [port], "right"):
        assert history(address).exit_code == 0
