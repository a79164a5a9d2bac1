"""The starter's reports in a real browser. A tiny model stands in for SmolLM2, for time."""

import shutil

import pytest

from support.project import CHECKOUT, ProjectFolder
from tiertune.jobs.evaluation import Compare

pytestmark = pytest.mark.system

MARKUP = "<script>window.ran = true</script><img src=missing.png onerror=window.ran=true>"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
WIDTHS = {"desktop": 1280, "phone": 360}


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def starter(browser, tmp_path_factory, tiny_llama):
    project = ProjectFolder(tmp_path_factory.mktemp("starter"))
    shutil.copy(CHECKOUT / "config.yaml", project.path)
    for path in shutil.copytree(CHECKOUT / "recipes/starter", project / "recipes/starter").glob("*.*"):
        path.write_text(
            path.read_text("utf-8").replace("Positive nodes", f"{MARKUP} Positive nodes"), "utf-8"
        )
    for tier in ("tier1", "tier2"):
        project.set_tier(tier, model=str(tiny_llama), max_steps=4, threads=1)
    project.build(Compare, "all")
    return project


def opened(browser, path, width):
    page, requests, complaints = (
        browser.new_page(viewport={"width": width, "height": 800}, offline=True),
        [],
        [],
    )
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()]
    # The page's own policy would block a request or a script before it started, and complain here.
    assert complaints == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("screen", WIDTHS)
def test_the_tier_report_fits_the_screen_shows_markup_as_text_and_asks_for_nothing(browser, starter, screen):
    page = opened(browser, starter / "results/tier1/eval/report.html", WIDTHS[screen])
    page.screenshot(path=starter / f"{screen}.png", full_page=True)

    assert MARKUP in page.inner_text("body")
    assert page.evaluate("window.ran") is None
    assert page.locator("script, img").count() == 0
    assert page.locator("h1").bounding_box()["y"] < 200
    assert page.locator("h2").all_inner_texts() == [
        *("Base against tuned", "Training", "Labels", "By source"),
        *("Most improved", "Most worsened", "Data", "Lineage"),
    ]
    verdicts = starter.json("results/tier1/eval/report.json")["differences"]
    shown = page.locator(".metrics").first.locator(".badge:visible").all_inner_texts()
    assert shown == [difference["verdict"] for difference in verdicts.values()]
    assert page.locator("figure polyline").count() == 3
    assert f"{starter.json('results/tier1/eval/report.json')['tuned']['loss']:.3f}" in page.inner_text(
        ".tiles"
    )
    adapter = (starter / "results/tier1/final/SHA256SUMS").read_text().split("  adapter_model")[0][-64:]
    assert adapter in page.inner_text("body")


@pytest.mark.parametrize("screen", WIDTHS)
def test_the_page_of_all_tiers_fits_the_screen_and_leads_to_each_report(browser, starter, screen):
    page = opened(browser, starter / "results/report.html", WIDTHS[screen])
    assert "tier2 against tier1" in page.inner_text("body")
    page.get_by_role("link", name="tier2").first.click()
    page.wait_for_url((starter / "results/tier2/eval/report.html").as_uri())
    assert page.title().startswith("tier2")


def test_the_report_fits_a_printed_page(browser, starter):
    a4_within_margins = 718
    page = opened(browser, starter / "results/tier1/eval/report.html", a4_within_margins)
    page.emulate_media(media="print", color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= a4_within_margins
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
