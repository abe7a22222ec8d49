"""The page at /, in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from tests.serving.http.support import PATIENCE, PROMPT, serving, until

pytestmark = pytest.mark.full

MARKUP = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script><b>&amp;"
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    as_root = ["no-sandbox"] * (os.geteuid() == 0)
    for flag in [*FLAGS.split(), "disable-component-update", "disable-dev-shm-usage", *as_root]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        yield browser


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get(url)
        self.wait_for(lambda: self.text("model") != "fast-generation")

    def __getitem__(self, name):
        return self.browser.find_element("id", name)

    def text(self, name):
        return self[name].get_property("textContent")

    def wait_for(self, condition):
        WebDriverWait(self.browser, PATIENCE, 0.02).until(lambda _: condition())

    def generate(self, **fields):
        for name, value in fields.items():
            self[name].clear()
            self[name].send_keys(str(value))
        self["generate"].click()

    def result(self):
        self.wait_for(self["generate"].is_enabled)
        return self.text("output")


def test_it_completes_and_chats_behind_a_key_with_nothing_from_outside(browser, tiny):
    with serving(tiny, api_key="secret") as client:
        page = Page(browser, client.url.replace("//", "//anyone:secret@"))
        page.generate(prompt=PROMPT, max_tokens=20, temperature=0)
        assert page.result() == tiny.chat([{"role": "user", "content": PROMPT}]).text
        page["chat"].click()
        page.generate()
        assert page.result() == tiny.generate(PROMPT)[0].text
        assert page.text("status").startswith("20 tokens")
        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert loaded and all(entry["name"].startswith(client.url) for entry in loaded)
        assert browser.get_log("browser") == []


def test_output_names_and_errors_stay_text(browser, tiny):
    with serving(tiny, name=MARKUP, defaults={"prefix": MARKUP, "max_new_tokens": 100}) as client:
        page = Page(browser, client.url)
        page.generate(prompt=MARKUP, max_tokens=100, temperature=0)
        assert page.result().startswith(MARKUP)
        assert page.text("model") == MARKUP
        assert browser.find_elements("css selector", "#output *, #model *") == []
        assert browser.title == "fast-generation"
        page.generate(max_tokens=5000)
        assert page.result() == ""
        assert "max_tokens is 5000" in page.text("status")


def test_stop_cancels(browser, gated):
    client, _ = gated
    page = Page(browser, client.url)
    page.generate(prompt=PROMPT)
    until(lambda: client.metric("requests_in_progress") == 1)
    page["stop"].click()
    until(lambda: client.metric("requests_in_progress") == 0)
    assert (page.result(), page.text("status")) == ("", "Stopped.")
