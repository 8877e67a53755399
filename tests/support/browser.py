"""Debian's Chromium, driven by playwright, for the page that --html writes."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.support import require_command

_QUIET = ("--disable-background-networking", "--disable-component-update", "--no-pings")


@contextlib.contextmanager
def chromium():
    path = require_command("chromium")
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses root, and needs user namespaces that a container may lack.
        browser = playwright.chromium.launch(
            executable_path=path, args=_QUIET, chromium_sandbox=False
        )
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def opened(browser, path, width=1280, height=900, **options):
    """A tab with the file in it, which must log nothing and ask for nothing else."""
    size = {"width": width, "height": height}
    with browser.new_context(viewport=size, offline=True, **options) as context:
        page, trouble, url = context.new_page(), [], path.as_uri()
        page.set_default_timeout(90_000)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda asked: asked.url == url or trouble.append(asked.url))
        page.goto(url)
        yield page
        assert not trouble, trouble
