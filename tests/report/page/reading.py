"""Reads the page as a person or a screen reader does."""

from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

ROW_PIXELS = 22


def graph(page):
    return page.get_by_role("application", name="Flame graph")


def expect_focus(page, text):
    """What the graph says about its focused frame."""
    expect(page.locator("#flame-focus")).to_contain_text(text)


def spot(page, depth, across):
    """A place in the graph, `across` being a share of its width."""
    return {"x": graph(page).bounding_box()["width"] * across, "y": (depth + 0.5) * ROW_PIXELS}


def color_at(page, depth, across):
    """Red, green, blue and alpha, from above the text."""
    script = """(canvas, [across, y]) =>
        [...canvas.getContext("2d").getImageData(canvas.width * across, y, 1, 1).data]"""
    return tuple(graph(page).evaluate(script, [across, depth * ROW_PIXELS + 3]))


def address(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def go_back(page):
    """Playwright's own waits for a load, which in Firefox does not come when only the fragment changes."""
    page.evaluate("new Promise((done) => { onhashchange = () => done(); history.back(); })")


def open_tab(page, name):
    page.get_by_role("navigation", name="Tabs").get_by_role("link", name=name).click()


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")
