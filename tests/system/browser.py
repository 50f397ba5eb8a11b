"""Headless Chromium, and what tests and benchmarks read off the dashboard."""

import base64
import os
import shutil
from contextlib import contextmanager

import numpy as np
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage --window-size=1366,860"
)


@contextmanager
def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert binary and driver, "these tests need chromium and chromedriver on PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def wait(browser, condition):
    return WebDriverWait(browser, 40, 0.05).until(lambda _: condition())


def in_page(browser, body, *arguments):
    """Run `body` with the page's state as `page` and these values as `given`."""
    script = f"const given = [...arguments]; return import('./page.js').then(({{ page }}) => {{ {body} }})"
    return browser.execute_script(script, *arguments)


def drawn(browser, name, shape):
    """The RGB pixels of a field's canvas."""
    body = """const field = page.fields.get(given[0]);
        const { data } = field.context.getImageData(0, 0, field.width, field.height);
        return btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join(""))"""
    return np.frombuffer(base64.b64decode(in_page(browser, body, name)), np.uint8).reshape(*shape, 4)[..., :3]
