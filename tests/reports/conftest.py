import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from pretend import SETTINGS, boxed, questions, reply_with, unboxed

import afcurl


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield playwright.chromium.launch(executable_path=program, chromium_sandbox=not as_root)


@pytest.fixture
def opened(browser):
    """Any error, dialog or request fails the test."""
    faults = []
    with browser.new_context(offline=True) as context:

        def open_report(*runs):
            page = context.new_page()
            page.on("console", lambda message: faults.append(message.text))
            page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.goto(afcurl.report(runs).resolve().as_uri())
            return page

        yield open_report
    assert faults == []


@pytest.fixture
def train(model_folder, monkeypatch):
    reply_with(monkeypatch, unboxed, boxed)
    questions("test.csv", range(1001, 1041))

    def run(out, recipe="default", callbacks=(), **settings):
        options = {"steps": 4, "batch_size": 16, "settings": SETTINGS | settings, "callbacks": callbacks}
        data = questions("train.csv", range(100, 300))
        return afcurl.train(recipe, model=model_folder, data=data, out=out, **options)

    return run
