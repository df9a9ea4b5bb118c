"""Drives a report's page and a site in headless Chromium, and saves screenshots.

Usage: browser.py CHROMIUM PAGE HOSTILE_PAGE SITE_INDEX SCREENSHOT_FOLDER
"""

import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

chromium, report, hostile, index, shots = map(Path, sys.argv[1:])


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def check_report(page):
    page.goto(report.as_uri())
    findings, rows = page.locator(".finding:visible"), page.locator("#results tbody tr")
    total = findings.count()
    assert total >= 2
    assert findings.first.bounding_box()["y"] < page.locator(".grid").first.bounding_box()["y"]
    expect(findings.first.locator(".map path").first).to_be_visible()
    expect(page.locator("#plots .plot")).to_have_count(2)
    light = background(page)
    page.screenshot(path=shots / "light.png", full_page=True)

    page.get_by_label("Text").fill("F16-CLAMP")
    expect(findings).to_have_count(1)
    assert set(rows.locator(".badge").all_inner_texts()) == {"hazard"}
    if findings.first.get_attribute("open") is None:
        findings.first.locator("summary").click()
    expect(findings.first.locator(".plot").first).to_contain_text("8 | 9")
    page.get_by_role("button", name="Clear").click()
    expect(findings).to_have_count(total)

    page.locator('tr[data-op="gdn"] td.pass').first.click()
    expect(findings).to_have_count(0)
    assert rows.count() > 0 and all(case.startswith("gdn/") for case in rows.locator(".id").all_inner_texts())
    page.select_option("#key", "d")
    expect(page.locator("#plots figcaption").first).to_contain_text("against d")
    page.get_by_role("button", name="Clear").click()

    page.get_by_role("button", name="Switch theme").click()
    dark = background(page)
    page.screenshot(path=shots / "dark.png", full_page=True)
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert light != dark == background(page)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.screenshot(path=shots / "narrow.png")


def check_hostile(page):
    page.goto(hostile.as_uri())
    expect(page.locator(".target").first).to_contain_text("<img src=x")
    expect(page.locator("#results tbody")).to_contain_text("</script>")
    assert page.locator("img").count() == 0 and page.evaluate("globalThis.hacked") is None


def check_site(page):
    page.goto(index.as_uri())
    page.screenshot(path=shots / "site.png", full_page=True)
    page.locator(".matrix a").first.click()
    expect(page.locator("#results tbody tr").first).to_be_visible()


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
    problems = []
    for check in (check_report, check_hostile, check_site):
        page = browser.new_page(viewport={"width": 1280, "height": 900}, color_scheme="light")
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        check(page)
    assert not problems, problems
