"""The page in a second browser. Playwright drives only its own build of Firefox, so Selenium drives this one."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

import afcurl

PHONE = {"width": 390, "height": 844}
DARK = 0  # as Firefox numbers its colour schemes


@pytest.fixture
def firefox():
    program, driver = shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        assert not os.environ.get("CI"), "CI must have Firefox"
        pytest.skip("Firefox or geckodriver is not installed")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program, True
    options.add_argument("--headless")
    options.set_preference("layout.css.prefers-color-scheme.content-override", DARK)
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=PHONE)
        yield browser


def test_the_page_works_on_a_dark_phone_in_firefox(train, firefox):
    run = train("run")
    afcurl.evaluate("run", "test.csv")
    firefox.get(afcurl.report("run").resolve().as_uri())
    verdict, count = (firefox.find_element(By.CSS_SELECTOR, name) for name in (".verdict.wins", "#count"))
    assert all(line in verdict.text for line in run.verdict.lines)
    assert firefox.execute_script("return document.documentElement.scrollWidth") <= PHONE["width"]
    ink = firefox.execute_script("return getComputedStyle(document.body).color.match(/\\d+/g).map(Number)")
    assert min(ink[:3]) > 180
    firefox.find_element(By.ID, "next").send_keys(Keys.ENTER)
    assert count.text.startswith("11 to 20 of")
    Select(firefox.find_element(By.ID, "outcome")).select_by_visible_text("Wrong")
    assert count.text == "1 to 4 of 4"
