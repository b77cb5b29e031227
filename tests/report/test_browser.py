"""The report as a single file in an empty directory, opened in offline Chromium."""

import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from omicfreeze.report.page import render_report
from tests.prerequisites import skip_unless
from tests.report.builders import FAILED, HOSTILE, UNCLEAR, make_cohort, make_inputs

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
CLIPPED_TEXT = """[...document.querySelectorAll("svg text")].filter(text => {
    const box = text.getBoundingClientRect(), figure = text.ownerSVGElement.getBoundingClientRect();
    return box.left < figure.left - 1 || box.right > figure.right + 1 || box.bottom > figure.bottom + 1;
}).map(text => text.textContent)"""
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def browser():
    skip_unless(chromium := shutil.which("chromium"), "needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@contextmanager
def open_report(browser, results, directory):
    """Yield the opened page, and assert that it made no request and logged nothing."""
    url = shutil.copy(results.report, directory / "alone.html").as_uri()
    events = []
    with browser.new_context(viewport={"width": 1280, "height": 800}, offline=True) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, events.append)
        page.on("request", lambda request: events.append(request.url))
        page.goto(url)
        yield page
    assert events == [url]


@pytest.mark.parametrize("name", ["complete", "hostile", "all_failed"])
def test_report_fits_desktop_mobile_and_print_layouts_offline(browser, name, request, tmp_path):
    with open_report(browser, request.getfixturevalue(name), tmp_path) as page:
        page.evaluate("document.querySelectorAll('.detail').forEach(section => section.classList.remove('detail'))")
        assert page.evaluate(CLIPPED_TEXT) == []
        assert page.evaluate(OVERFLOW) == 0
        collapsed = page.locator("details table").first
        assert not collapsed.is_visible()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate(OVERFLOW) == 0
        page.set_viewport_size({"width": 690, "height": 1000})
        page.emulate_media(media="print")
        assert page.evaluate(OVERFLOW) == 0
        assert collapsed.evaluate("table => table.checkVisibility()")


def test_the_first_screen_answers_the_four_questions(browser, complete, tmp_path):
    with open_report(browser, complete, tmp_path) as page:
        assert page.locator(".verdict").first.text_content() == complete.headline[0]
        facts = page.locator(".facts")
        for text in ("By how much?", "How sure?", "Is anything wrong?", *complete.concerns):
            assert text in facts.inner_text()
        assert facts.evaluate("facts => facts.getBoundingClientRect().bottom") < 800


def write_report(directory, cohort_count):
    """Write the report of `cohort_count` cohorts, whose differences increase and p-values decrease with the index."""
    results = [UNCLEAR | {"estimate": (index - 10) / 1000, "p": 0.9 / (index + 1)} for index in range(cohort_count)]
    cohorts = {f"drug{index:04}": make_cohort() for index in range(cohort_count)}
    inputs = make_inputs(*results[:-1], FAILED, cohorts=cohorts, design={"methods": ["joint_linear", "best_layer"]})
    (directory / "report.html").write_bytes(render_report(inputs)["report.html"])
    return SimpleNamespace(report=directory / "report.html")


@pytest.mark.parametrize("cohort_count", [24, 200])
def test_many_cohorts_have_a_short_page_with_a_sortable_overview(browser, tmp_path, cohort_count):
    with open_report(browser, write_report(tmp_path, cohort_count), tmp_path) as page:
        assert page.evaluate("document.documentElement.scrollHeight") < 7000
        names = page.locator(".overview tbody tr:not([hidden]) a")
        header = page.get_by_role("button", name="Difference")
        header.click()
        assert names.all_text_contents() == [f"drug{index:04}" for index in range(cohort_count)]
        header.click()
        assert [names.first.text_content(), names.last.text_content()] == [
            f"drug{index:04}" for index in (cohort_count - 2, cohort_count - 1)
        ]
        page.locator(".overview input").fill("DRUG0003")
        assert page.locator(".detail:visible").count() == 0
        names.click()
        assert "No clear difference between combining layers" in page.locator(".detail:visible").inner_text()
        assert (page.locator(".detail:visible figure").count() > 0) == (cohort_count == 24)
        page.locator(".concerns a").click()
        assert page.locator(".detail:visible h2").inner_text().startswith(f"drug{cohort_count - 1:04}")


def test_markup_in_names_is_escaped(browser, hostile, tmp_path):
    with open_report(browser, hostile, tmp_path) as page:
        assert page.title() == HOSTILE["title"]
        assert page.locator("script, img, iframe, marquee, u, [onerror], [onload], [onclick]").count() == 0
        body = "".join(page.locator("body").text_content().split())
        assert [key for key, name in HOSTILE.items() if "".join(name.split()) not in body] == []


def test_figure_downloads_without_the_figures_directory(browser, hostile, tmp_path):
    with open_report(browser, hostile, tmp_path) as page, page.expect_download() as download:
        page.locator("a[download='primary_contrasts.svg']").click()
        download.value.save_as(tmp_path / "figure.svg")
    assert (tmp_path / "figure.svg").read_bytes() == (
        hostile.report.parent / "figures/primary_contrasts.svg"
    ).read_bytes()


def test_content_security_policy_blocks_an_injected_script(browser, all_failed, tmp_path):
    tampered = tmp_path / "tampered.html"
    tampered.write_bytes(
        all_failed.report.read_bytes().replace(b"<body>", b"<body><script>document.title = 'ran'</script>")
    )
    with browser.new_page() as page:
        page.goto(tampered.as_uri())
        assert page.locator("script").count() == 1
        assert page.title() == "A tiny study"
