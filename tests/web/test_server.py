"""What the web actor decides by the cluster's own mode of authentication, whatever its caller believes."""

import os
import subprocess
import sys

SCRIPT = """
import asyncio
from coordinator.remote.settings import Settings
from coordinator.web import server

def refuse_to_bind(*_):
    raise OSError("it tried to bind")

async def main():
    server._bind = refuse_to_bind
    web = server.WebServer(Settings(host="0.0.0.0"), False)
    print(bool(await web.login_code()), await web.hello())

asyncio.run(main())
"""


def serve(**variables):
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True).stdout


def test_without_a_token_it_refuses_an_open_address_before_it_binds():
    assert serve(RAY_AUTH_MODE="disabled").startswith("False This cluster has no token")


def test_no_link_hands_out_a_pods_service_account_token():
    assert serve(RAY_AUTH_MODE="token", RAY_ENABLE_K8S_TOKEN_AUTH="true").startswith("False Cannot listen")
