"""The HTML report, in headless Chromium."""

import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from netrule.auditing.result import ModelSummary, OpCount
from netrule.reports import page_findings
from support.audits import AWKWARD, report, with_findings

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("NETRULE_REQUIRE_SHARED"), reason="no chromium on PATH"
)
MARKUP = '</script><img src=x onerror="window.hit=1">'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens an audit's page. It must ask for nothing else, and log nothing."""
    page, events, path = browser.new_page(), [], tmp_path / "audit.html"
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def open_page(audit):
        path.write_text(report(audit, "html"), "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert events == [path.as_uri()]


def test_names_stay_text(audit, opened):
    page = opened(replace(audit, blockers={AWKWARD: [OpCount(AWKWARD, 2, 2)]}))
    for summary in page.locator("#findings summary").all():
        summary.click()
    expect(page.locator("#findings figure svg")).to_have_count(4)
    assert page.locator("img, #models b, #findings b").count() == 0
    assert page.locator("script").count() == 2
    for place in ("#blockers h3", "#blockers td", "#inventory", ".message", "figure .marked title"):
        assert any(MARKUP in text for text in page.locator(place).all_text_contents())
    expect(page.locator("#models")).to_contain_text(r'=<b>"a" #1?%41\n\xfe/predict_net.pb')


def test_copies_share_a_picture_and_say_so(audit, opened):
    page = opened(audit)
    assert page.locator("template").count() == 2
    page.locator("#findings summary").nth(1).click()
    expect(page.locator("figcaption")).to_contain_text("of the same structure")
    expect(page.locator("figure .marked rect").first).to_have_css("stroke-width", "2px")
    expect(page.locator(".finding")).to_contain_text("line 7")


def test_filters(audit, opened):
    page = opened(audit)
    groups, models = page.locator("#findings details"), page.locator("#models tbody tr")
    page.click("#checks a:text('unknown_op')")
    expect(groups).to_have_count(2)
    page.fill("#findings input", "COPY/")
    expect(groups).to_have_count(1)
    page.locator("#models a.error").first.click()
    expect(groups).to_contain_text(["undefined_input"])
    page.click(".chip")
    expect(groups).to_have_count(2)
    page.check("#models [type=checkbox]")
    expect(models).to_have_count(2)
    page.locator("#models td.code a").first.click()
    expect(models.locator("td:nth-child(4)")).to_have_text(["2", "2"])


def test_many_models_sort_and_page(audit, opened, monkeypatch):
    monkeypatch.setattr(page_findings, "MOST_FINDINGS", 1000)
    models = [
        ModelSummary(i, f"m{i}.onnx", "onnx", i, None, f"{i % 7:016x}", 0, 0, 0)
        for i in range(10_000)
    ]
    counts = {("warning", "waste", model.path): 2 for model in models} | {("note", "rare", "z"): 1}
    page = opened(replace(with_findings(audit, counts), models=models))
    expect(page.locator("#findings .notice")).to_contain_text("does not list 19,001 findings")
    page.select_option("#findings select", "note")
    expect(page.locator("#findings .first")).to_have_text("message 0")
    first = page.locator("#models td.path").first
    page.click("th[data-key=ops]")
    expect(first).to_have_text("m9999.onnx")
    page.click("th[data-key=path]")
    page.click("#models .next")
    expect(first).to_have_text("m25.onnx")
    expect(page.locator("#models .range")).to_have_text("26\N{EN DASH}50 of 10,000")


def test_a_long_group_opens_in_steps(audit, opened):
    page = opened(with_findings(audit, {("note", "aside", "a"): 30}))
    page.click("#findings summary")
    page.click("button:text('10 more')")
    expect(page.locator(".finding")).to_have_count(30)


def test_the_cap_on_pictures_is_stated(audit, opened, monkeypatch):
    monkeypatch.setattr(page_findings, "MOST_PICTURES", 1)
    expect(opened(audit).locator("#findings .notice")).to_contain_text("for 2 listed findings")
