import colorsys

from playwright.sync_api import expect

from tests.report.page import scenes
from tests.report.page.reading import address, color_at, expect_focus, go_back, graph, press_button, spot
from tests.support.profiles import frame, row, trace

# In `scenes.shards`, row 2 is score (60%) and then parse (40%). Row 3 begins with matmul (55%).


def test_a_click_zooms_and_the_address_holds_it(page, show):
    show(scenes.shards())
    expect_focus(page, "All vertices: 100%, 10.0 s, 200 samples")
    graph(page).click(position=spot(page, 2, 0.8))
    expect_focus(page, "parse (job.py:10): 40.0%, 4.00 s, 80 samples")

    page.reload()
    graph(page).hover(position=spot(page, 2, 0.1))
    expect(page.get_by_role("tooltip")).to_contain_text("parse")

    go_back(page)
    expect_focus(page, "All vertices")
    graph(page).hover(position=spot(page, 2, 0.2))
    expect(page.get_by_role("tooltip")).to_contain_text("score")


def test_the_tooltip_has_self_time_and_hot_lines(page, show):
    show(scenes.shards())
    graph(page).hover(position=spot(page, 2, 0.8))
    tooltip = page.get_by_role("tooltip")
    expect(tooltip.get_by_role("definition")).to_have_text(["40.0% 4.00 s", "30.0% 3.00 s", "80"])
    expect(tooltip.get_by_role("listitem")).to_have_text(["job.py:1162.5%", "job.py:1237.5%"])


def test_the_keyboard_reaches_everything(page, show):
    show(scenes.shards())
    for key, focus in [
        ("ArrowDown", "shard"),
        ("ArrowDown", "score"),
        ("ArrowRight", "parse"),
        ("Enter", "parse"),
        ("ArrowUp", "shard"),
        ("ArrowDown", "parse"),
        ("Escape", "parse"),
        ("ArrowLeft", "score"),
    ]:
        graph(page).press(key)
        expect_focus(page, focus)
    assert address(page) == {"frame": "score (job.py:50)"}
    expect(graph(page)).to_be_focused()

    page.keyboard.type("/matm")
    page.keyboard.press("Enter")
    expect_focus(page, "matmul")


def test_search_counts_nested_matches_once(page, show):
    show(scenes.shards())
    for typed, share in [("  LOADS ", "15.0% matched"), ("job.py", "100% matched"), ("(.*", "No match")]:
        page.get_by_role("searchbox").fill(typed)
        expect(page.get_by_role("status")).to_contain_text(share)


def test_views_and_the_timeline_choose_the_samples(page, show):
    show(scenes.shards())
    for view, samples in [("On CPU", 180), ("Off CPU", 20), ("GIL", 70), ("Awaiting", 7), ("Wall time", 200)]:
        press_button(page, view)
        expect_focus(page, f", {samples} samples")

    timeline = page.get_by_role("slider")
    width = timeline.bounding_box()["width"]
    timeline.drag_to(
        timeline, source_position={"x": width * 0.25, "y": 9}, target_position={"x": width * 0.15, "y": 9}
    )
    expect_focus(page, ", 30 samples")
    assert address(page) == {"from": "0.5", "to": "1.5"}

    timeline.press("ArrowLeft")
    expect_focus(page, ", 60 samples")
    press_button(page, "Awaiting")
    expect(page.get_by_text("No coroutine was suspended")).to_be_visible()
    page.get_by_role("link", name="Show all samples").click()
    expect_focus(page, ", 200 samples")


def test_callers_and_the_inverted_graph(page, show):
    show(scenes.shards(), f"frame={scenes.LOADS.name}")
    press_button(page, "Callers")
    expect_focus(page, "loads (json/__init__.py:299): 15.0%, 1.50 s, 30 samples, depth 1, 2 callers")
    graph(page).press("ArrowDown")
    expect_focus(page, "parse (job.py:10): 10.0%")

    page.get_by_label("Inverted").uncheck()
    page.get_by_label("Inverted").check()
    expect_focus(page, "parse (job.py:10): 30.0%, 3.00 s, 60 samples, depth 1")


def test_colors_tell_kinds_of_code_apart_in_both_themes(page, show):
    def hue(depth, across):
        return colorsys.rgb_to_hls(*color_at(page, depth, across)[:3])[0] * 360

    show(scenes.shards())
    page.get_by_label("Ray's frames").check()
    backgrounds = set()
    for theme in ("dark", "light"):
        press_button(page, f"Switch to the {theme} theme")
        assert 240 < hue(1, 0.5) < 280  # Ray
        assert 15 < hue(2, 0.5) < 50  # the user's
        assert 140 < hue(4, 0.3) < 180  # a library
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_stack_deeper_than_any_canvas_is_scrolled_to(page, show):
    show(scenes.one_task(row(trace(*["descend"] * 5000, "bottom"), 3)), "frame=bottom (job.py:1)")
    expect_focus(page, "depth 5001")
    assert graph(page).bounding_box()["height"] < 1000
    # After scrolling, either place can fall in the gap between two rows.
    assert 255 in (color_at(page, 5, 0.5)[3], color_at(page, 5.5, 0.5)[3])
    # A recursive function counts once.
    graph(page).click(position=spot(page, 5, 0.5))
    expect(page.get_by_label("Selected frame").get_by_role("definition").first).to_have_text("100% 150 ms")


def test_a_baseline_opens_the_difference_and_moved_functions_still_match(page, show):
    def version(line, parse, score):
        shard = frame("shard", line=line)
        return scenes.one_task(row(trace(shard, "parse"), parse), row(trace(shard, "score"), score))

    show(version(9, parse=10, score=30), baseline=version(5, parse=360, score=40))
    graph(page).press("ArrowDown")
    expect_focus(page, "shard (job.py:9): 100%, 2.00 s, 40 samples, 100% in the baseline")
    red, _, blue, _ = color_at(page, 2, 0.2)  # parse shrank
    assert blue > red + 30
    red, _, blue, _ = color_at(page, 2, 0.8)  # score grew
    assert red > blue + 30

    page.get_by_label("Compare with").select_option("Nothing")
    expect(page.get_by_text("Larger share")).to_have_count(0)


def test_a_subtask_against_the_rest_shows_what_only_the_others_do(page, show):
    show(scenes.training(), f"vertex=Trainer.step&subtask={scenes.SLOW_RANK}")
    page.get_by_label("Compare with").select_option("The rest of its vertex")
    page.get_by_role("searchbox").fill("barrier")
    page.keyboard.press("Enter")
    expect_focus(page, "barrier (train.py:40): 0%, 0 s, 0 samples, 80.0% in the baseline")
