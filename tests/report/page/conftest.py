import pytest

from coordinator.report.exports import html
from tests.report.page.stand_in import StandIn
from tests.support.browser import launch, page  # noqa: F401


@pytest.fixture(scope="package")
def browser():
    with launch() as launched:
        yield launched


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def show(page, tmp_path):  # noqa: F811
    """Opens a profile's exported file from disk."""

    def open_export(profile, fragment="", baseline=None):
        path = tmp_path / "profile.html"
        path.write_bytes(html.render(profile, baseline))
        page.goto(f"{path.as_uri()}#{fragment}")

    return open_export
