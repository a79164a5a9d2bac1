"""From raw rows to the pages, in a real browser. A tiny model stands in for the real ones, for time."""

import json
import random
import shutil
from itertools import product
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from support.project import CHECKOUT, ProjectFolder
from support.reported import Answered, Reported
from tiertune.jobs.evaluation import Compare
from tiertune.jobs.training import Train

pytestmark = pytest.mark.system

MARKUP = "<script>window.ran = true</script><img src=missing.png onerror=window.ran=true>"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
A4_WITHIN_MARGINS = 703
WIDTHS = {"desktop": 1280, "tablet": 768, "phone": 360, "paper": A4_WITHIN_MARGINS}
DATA, TIER, TIERS = "results/data/report.html", "results/tier1/eval/report.html", "results/report.html"

SITES = ["breast", "lung", "colon", "rectum", "stomach", "pancreas", "liver", "kidney", "bladder", "prostate"]
KINDS = ("well differentiated adenocarcinoma", "poorly differentiated carcinoma", "neuroendocrine neoplasm")
CLASSES = {
    f"{site} {number}": f"{kind} of the {site}, not otherwise specified"
    for site in SITES
    for number, kind in enumerate(KINDS)
}

MISFITS = """() => {
  const found = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const parent = node.parentElement;
    if (!node.data.trim() || !parent.checkVisibility()) continue;
    const range = document.createRange();
    range.selectNode(node);
    const text = range.getBoundingClientRect();
    const box = (parent.closest("td, th, .card") ?? document.documentElement).getBoundingClientRect();
    if (parseFloat(getComputedStyle(parent).fontSize) < 12) found.push(`under 9 pt: ${node.data}`);
    if (text.left < box.left - 1 || text.right > box.right + 1) found.push(`outside its box: ${node.data}`);
  }
  return found.slice(0, 5);
}"""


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
    """With markup in its rows, and three rows to reject."""
    project = ProjectFolder(tmp_path_factory.mktemp("starter"))
    shutil.copy(CHECKOUT / "config.yaml", project.path)
    for path in shutil.copytree(CHECKOUT / "recipes/starter", project / "recipes/starter").glob("*.*"):
        text = path.read_text("utf-8").replace("Positive nodes", f"{MARKUP} Positive nodes")
        if path.name == "chats.jsonl":
            text += "{broken\n" + text.splitlines(keepends=True)[0] * 2
        path.write_text(text, "utf-8")
    for tier in ("tier1", "tier2"):
        project.set_tier(tier, model=str(tiny_llama), max_steps=4, threads=1)
    project.build(Compare, "all")
    return project


@pytest.fixture(scope="module")
def registry(browser, tmp_path_factory, tiny_llama):
    """Thirty long class names, and 2,000 test rows from a clinic that labels some notes otherwise."""
    draw = random.Random(0)

    def notes(count, wording):
        return [
            {"prompt": wording.format(f"{at:04}", key), "completion": CLASSES[key], "sex": draw.choice("FM")}
            for at, key in enumerate(draw.choices(list(CLASSES), k=count))
        ]

    settings = {"task": "classification", "method": "full", "num_epochs": 3, "learning_rate": 0.003}
    project = ProjectFolder.create(
        tmp_path_factory.mktemp("registry"), tiny_llama, notes(600, "{} {}"), **settings
    )
    clinic = notes(2000, "#{}: {}")
    for row in clinic[::9]:
        row["completion"] = draw.choice(list(CLASSES.values()))
    project.write_rows(clinic, "clinic.jsonl")
    with project.config() as config:
        config["data"]["remove_near_duplicates"] = False
        config["data"]["sources"]["clinic"] = {"path": "clinic.jsonl", "split": "test", "licence": MARKUP}
        gates = [
            {"metric": "accuracy", "each": "sex", "at_least": 0},
            {"metric": "accuracy", "source": "clinic", "at_least": 1, "bound": "interval"},
        ]
        config["evaluation"] = {"subgroups": ["sex"], "gates": gates}
    project.build(Compare, "all")
    return project


@pytest.fixture(scope="module")
def extraction(browser, tmp_path_factory):
    """Dictated JSON answers, a production model, and long or marked-up names wherever a user chooses one."""
    folder, field, source = tmp_path_factory.mktemp("extraction"), "histology_" * 6, "north_" * 10
    (folder / "checks.py").write_text("def length(answer, reference): return 1000 * len(answer)")
    truth = json.dumps({"stage": "I", field: MARKUP})
    rows = [
        Answered(truth, "{", answer, *part, {"site": site}, prompt=MARKUP + "x" * 500)
        for part, answers in ((("cases", "eval"), [truth] * 9), ((source, "test"), [truth, "{}", "No."]))
        for answer in answers
        for site in (MARKUP, "مستشفى الشمال")
    ]
    reported = Reported(
        folder,
        rows,
        json_fields=["stage", field],
        subgroups=["site"],
        metrics={"length_" * 8: f"{folder}/checks.py:length"},
        production="last-week/final",
        gates=[{"metric": f"field.{field}", "each": "site", "at_least": 0.9}],
    )
    for path, page in ((TIER, reported.page), (TIERS, reported.all_tiers)):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(page, "utf-8")
    return folder


@pytest.fixture
def opened(browser, request, tmp_path):
    def open_page(path, screen="desktop", **options):
        viewport, requests, complaints = {"width": WIDTHS[screen], "height": 800}, [], []
        page = browser.new_page(viewport=viewport, offline=True, **options)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.emulate_media(media="print" if screen == "paper" else "screen")
        page.goto(path.as_uri())
        page.screenshot(path=tmp_path / f"{screen}.png")
        request.addfinalizer(page.close)
        assert requests == [path.as_uri()]
        # The page's own policy would block a request or a script before it started, and complain here.
        assert complaints == []
        return page

    return open_page


def shown_ids(page):
    lines = page.locator(".row:not([hidden]) [dir=ltr]").all_text_contents()
    return {line.split(" · ")[1] for line in lines}


def predictions(project):
    return project.jsonl("results/tier1/eval/predictions.jsonl")


def ids_where(project, condition):
    ids = {row["id"] for row in predictions(project) if condition(row)}
    assert ids
    return ids


def is_wrong(row):
    return row["tuned"]["label"] != row["label"]


@pytest.mark.parametrize("screen", WIDTHS)
@pytest.mark.parametrize(
    ("project", "path"),
    [*product(["starter", "registry"], [DATA, TIER, TIERS]), *product(["extraction"], [TIER, TIERS])],
)
def test_every_page_fits_at_9_pt_or_more_and_runs_no_markup(opened, request, project, path, screen):
    page = opened(request.getfixturevalue(project) / path, screen)
    page.evaluate("document.querySelectorAll('.more, .row:first-of-type').forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= WIDTHS[screen]
    assert page.evaluate(MISFITS) == []
    assert page.locator("h1").bounding_box()["y"] < 200
    assert (page.evaluate("window.ran"), page.locator("img").count()) == (None, 0)


def test_the_page_opens_with_the_decision_and_holds_the_reports_figures(opened, starter):
    page, report = opened(starter / TIER), starter.json("results/tier1/eval/report.json")
    rows = predictions(starter)
    right = len(rows) - sum(map(is_wrong, rows))
    assert page.locator("h1").text_content() == (
        f"{right} of {len(rows)} right. No release criteria are set, so this report approves nothing."
    )
    assert f"Always answering “{report['labels']['majority']['label']}”" in page.inner_text(".tiles")
    assert "Weakest class" in page.inner_text(".tiles")
    shown = page.locator(".metrics").first.locator(".badge").all_inner_texts()
    assert shown == [difference["reading"] for difference in report["differences"].values()]
    assert f"{report['tuned']['loss']:.3f}" in page.inner_text("#metrics")
    assert MARKUP in page.inner_text("#rows")


def test_the_record_has_the_weights_the_settings_and_the_date(opened, starter):
    page = opened(starter / TIER)
    adapter = (starter / "results/tier1/final/SHA256SUMS").read_text().split("  adapter_model")[0][-64:]
    statement = starter.json(starter.build(Train) / "provenance.json")
    assert adapter in page.inner_text("#record")
    assert statement["predicate"]["runDetails"]["metadata"]["finishedOn"][:10] in page.inner_text("#record")
    assert "max_steps 4" in " ".join(page.inner_text(".settings").split())


def test_a_failed_gate_owns_the_headline(opened, registry):
    lead = "Do not release. Accuracy on clinic may be anything from "
    page = opened(registry / TIER, "phone")
    assert page.locator("h1").text_content().startswith(lead)
    assert page.locator("#criteria .badge").all_inner_texts() == ["failed", "met", "met", "met"]
    assert opened(registry / TIERS).locator("h1").text_content().startswith("Do not release tier1.")


def test_rejected_rows_are_counted_by_reason_at_phone_width(opened, starter):
    page = opened(starter / DATA, "phone")
    assert page.inner_text("h1").startswith("231 of 234 rows kept")
    assert " ".join(page.inner_text(".funnel tbody").split()) == "read 80 invalid JSON 1 79 duplicate 2 77"


def test_the_pages_lead_to_each_other(opened, starter):
    page = opened(starter / DATA)
    for name, path in (("All tiers", TIERS), ("tier1", TIER), ("Data", DATA), ("All tiers", TIERS)):
        for target in page.eval_on_selector_all("a", "links => links.map(link => link.href)"):
            assert (starter / url2pathname(urlsplit(target).path)).is_file()
        page.get_by_role("navigation").get_by_role("link", name=name).click()
        page.wait_for_url((starter / path).as_uri())
    assert "tier2 against tier1" in page.inner_text("body")


def test_every_wrong_answer_is_shown_and_every_row_can_be_reached(opened, registry):
    page, every = opened(registry / TIER), ids_where(registry, bool)
    assert len(every) > 2000
    assert ids_where(registry, is_wrong) <= shown_ids(page) < every
    page.get_by_role("button", name="Show all").press("Enter")
    assert shown_ids(page) == every


def test_rows_are_searched_and_filtered_from_the_keyboard(opened, registry):
    page = opened(registry / TIER)
    page.get_by_role("searchbox").press_sequentially("#1999:")
    assert shown_ids(page) == ids_where(registry, lambda row: row["prompt"].startswith("#1999:"))
    page.locator(".row:not([hidden]) summary").press("Enter")
    assert "Base model: confidence" in page.inner_text(".row[open]")

    page.get_by_role("searchbox").fill("")
    page.get_by_role("combobox", name="Result").press("w")
    page.get_by_role("combobox", name="sex").press("F")
    wanted = ids_where(registry, lambda row: is_wrong(row) and row["subgroups"]["sex"] == "F")
    assert shown_ids(page) == wanted
    assert (
        page.get_by_role("status").inner_text()
        == f"Showing {len(wanted):,} of {len(wanted):,} matching rows."
    )

    page.get_by_role("searchbox").fill("base model")
    assert page.get_by_role("status").inner_text() == "No row matches."


def test_a_class_leads_to_its_rows(opened, registry):
    page = opened(registry / TIER)
    link = page.locator(".classes a:visible").first
    name = link.inner_text()
    link.click()
    assert shown_ids(page) == ids_where(registry, lambda row: (row["split"], row["label"]) == ("eval", name))


def test_without_scripts_every_row_is_shown(opened, starter):
    page = opened(starter / TIER, java_script_enabled=False)
    assert page.locator(".row:visible").count() == len(predictions(starter))
    assert not page.get_by_role("searchbox").is_visible()


@pytest.mark.parametrize("screen", ["desktop", "paper"])
def test_a_matrix_of_thirty_long_names_is_whole_on_a_screen_and_on_a_sheet(opened, registry, screen):
    a4_height_within_margins = 1016
    figure = opened(registry / TIER, screen).locator(".matrix:visible").last
    assert figure.locator("tbody th span").all_inner_texts() == sorted(CLASSES.values())
    assert figure.locator(".scrolls").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert figure.bounding_box()["height"] <= (a4_height_within_margins if screen == "paper" else 800)


def test_paper_is_white_and_has_no_controls(opened, starter):
    page = opened(starter / TIER, "paper", color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert page.locator("nav, input, select, button").filter(visible=True).count() == 0
    assert shown_ids(page) >= ids_where(starter, is_wrong)
