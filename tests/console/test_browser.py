"""The console in real Chromium."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.console.visitor import person
from tests.gate.test_approvals import PAYMENT, hold

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
expect.set_options(timeout=30_000)


async def signed_in(browser, url, token, complaints):
    page = await (await browser.new_context()).new_page()
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: request.url.startswith(url) or complaints.append(request.url))
    await page.goto(url)
    await page.get_by_label("Your token").fill(token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    return page


async def test_two_people_approve_a_held_call_and_its_retry_runs_once(project):
    bank, complaints = hold(project, "finance", quorum=2), []
    async with (
        project.over_http() as foresign,
        foresign.client(project.token("bot")) as agent,
        async_playwright() as driver,
    ):
        browser = await driver.chromium.launch(executable_path=CHROMIUM)
        ann = await signed_in(browser, foresign.url, person(project, "ann", "finance"), complaints)
        bob = await signed_in(browser, foresign.url, person(project, "bob", "finance"), complaints)
        assert (await agent.call_tool("bank__pay", PAYMENT)).is_error

        await bob.get_by_label("Reason").fill("invoice checked")  # the request has appeared without a reload
        await bob.keyboard.press("Enter")  # which must not vote
        await ann.get_by_role("button", name="Approve").click()
        await expect(bob.get_by_text("1 of 2 from finance")).to_be_visible()
        assert (await agent.call_tool("bank__pay", PAYMENT)).is_error

        for key in "Shift+Tab", "Shift+Tab", "Enter":
            await bob.keyboard.press(key)
        await expect(bob.get_by_text("It runs once")).to_be_visible()
        await expect(ann.locator("article.gone")).to_have_count(1)
        await browser.close()
        assert [(await agent.call_tool("bank__pay", PAYMENT)).is_error for _ in range(2)] == [False, True]
    assert (bank.calls, complaints) == ([PAYMENT], [])
    votes = [(vote["voter"], vote["details"].get("reason")) for vote in project.records("vote")]
    assert votes == [("ann", None), ("bob", "invoice checked")]
