"""Only the command can ask for sudo, and only on a node."""

import pytest
from click.testing import CliRunner

from coordinator.cli import main
from coordinator.request.messages import request_from_fields


@pytest.mark.parametrize("command", ["dump", "profile", "doctor"])
def test_an_http_address_is_refused_before_anything_is_sent(command, monkeypatch):
    monkeypatch.setattr("requests.Session.request", lambda *_, **__: pytest.fail("a request was sent"))
    done = CliRunner().invoke(main, [command, "--sudo", "--address", "http://127.0.0.1:8266"])
    assert (done.exit_code, "never goes over HTTP" in done.output) == (2, True)


def test_no_field_of_an_http_request_asks_for_it():
    with pytest.raises(ValueError, match="'sudo' is not a field"):
        request_from_fields({"sudo": True})
