"""The main paths through the page, in headless Chromium, on the demo's site."""

import json
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from flowwarden.storage import device_store, incident_store, profile_store
from flowwarden.storage.database import open_database
from flowwarden.triage.devices import find_device
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import list_incidents
from namespaces import require_programs

pytestmark = require_programs("chromium")

HOSTILE_NAME = '=1+1"><img src=x onerror=alert(1)>\x1b[2J\n{{7*7}}'
EXPECTED_TEXT = '=1+1"><img src=x onerror=alert(1)>\\x1b[2J\\n{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, state_dir, start_server):
    """A logged-in page, which must load nothing from elsewhere and obey the security policy."""
    (link,), problems = start_server("--state-dir", state_dir), []
    origin = link.partition("/login")[0]
    with browser.new_context(base_url=origin) as context:
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith(origin) or problems.append(request.url))
        page.on(
            "console", lambda message: "Security Policy" in message.text and problems.append(message.text)
        )
        page.goto(link)
        yield page
    assert problems == []


@pytest.fixture
def list_stored_incidents(flowwarden, state_dir):
    def list_with_status(status):
        output = flowwarden(
            "incidents", "--json", "--status", status, "--state-dir", state_dir, check=True
        ).stdout
        return [json.loads(line) for line in output.splitlines()]

    return list_with_status


def open_incident(page, text):
    page.get_by_role("link", name="Incidents", exact=True).click()
    page.get_by_role("listitem").filter(has_text=text).get_by_role("link").click()


def list_page_urls(page):
    urls = ["/", "/incidents", "/devices", "/mutes"]
    for path in ("/incidents", "/devices"):
        page.goto(path)
        urls += [link.get_attribute("href") for link in page.locator(f"main a[href^='{path}/']").all()]
    return urls


def test_an_incident_is_explained_and_acknowledged(page, list_stored_incidents):
    expect(page.get_by_role("heading", level=1)).to_contain_text("incidents to review")
    open_incident(page, "Password guessing")
    expect(page.get_by_role("img", name="For the alert").first).to_be_visible()
    expect(page.locator("main")).to_contain_text("tcpdump")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_role("status")).to_have_text("Acknowledged.")
    assert [each["family"] for each in list_stored_incidents("acknowledged")] == ["brute-force"]
    page.goto("/incidents")
    expect(page.locator("main")).not_to_contain_text("Password guessing")
    page.get_by_role("button", name="Acknowledge this page").click()
    expect(page.get_by_text("Nothing to review")).to_be_visible()


def test_a_mute_is_listed_and_can_be_removed(page, list_stored_incidents):
    open_incident(page, "Port scan")
    page.get_by_label("Reason").fill("my own test")
    page.get_by_role("button", name="Mute", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("Muted: Port scan, from raspberrypi")
    assert [each["family"] for each in list_stored_incidents("muted")] == ["scan"]
    page.get_by_role("link", name="Mutes").click()
    expect(page.get_by_role("row")).to_contain_text("my own test")
    page.get_by_role("button", name="Unmute").click()
    expect(page.get_by_text("Nothing is muted")).to_be_visible()


def test_a_label_is_stored_and_a_benign_one_accepts_the_behaviour(page, list_stored_incidents):
    open_incident(page, "203.0.113.9")
    page.get_by_label("What it really was").select_option("botnet")
    page.get_by_role("button", name="Label").click()
    expect(page.get_by_role("status")).to_have_text("Labelled botnet.")
    page.get_by_role("button", name="This is expected").click()
    expect(page.get_by_role("status")).to_contain_text("From now on this is expected")
    assert [each["label"] for each in list_stored_incidents("acknowledged")] == ["benign"]
    expect(page.get_by_role("row")).to_contain_text("Labelled benign")


def test_the_inbox_filters_by_kind_and_device(page):
    page.goto("/incidents")
    page.get_by_label("Kind").select_option("beacon")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("listitem")).to_contain_text("porch-cam")
    page.get_by_label("Device, address or domain").fill("thermostat")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No incident matches")).to_be_visible()


def test_a_device_is_found_and_renamed_by_keyboard(page):
    page.goto("/devices?search=porch")
    for key in (
        "Tab",
        "Enter",
        "Tab",
        "Tab",
        "Tab",
        "Enter",
    ):  # the skip link, the search form, the first device
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("porch-cam")
    expect(page.get_by_role("cell", name="camcloud.example")).to_be_visible()
    expect(page.get_by_role("img", name="Sent in each hour").locator("line")).to_have_count(1)
    page.get_by_label("Name").fill("Front door")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Front door")


def test_after_logging_out_only_the_secret_logs_in(page, flowwarden, state_dir):
    page.get_by_role("button", name="Log out").click()
    assert page.goto("/devices").status == 401
    secret = flowwarden("web", "--secret", "--state-dir", state_dir).stdout.strip()
    for text, expected_text in (("wrong", "The secret is wrong"), (secret, "to review")):
        page.get_by_label("Secret").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(expected_text)


def test_names_from_the_wire_stay_text_and_every_page_fits_a_phone(page, state_dir):
    with open_database(state_dir, writable=True) as connection:
        device = find_device(connection, "porch-cam")
        device_store.save_devices(connection, [replace(device, host_names=[HOSTILE_NAME])])
        profile = profile_store.load_profile(connection, device.id)
        profile.peers[0].name = HOSTILE_NAME
        profile_store.save_profile(connection, device.id, profile_store.encode_profile(profile))
        (incident,) = list_incidents(connection, IncidentFilter(families=["beacon"])).incidents
        snapshot = incident_store.load_snapshot(connection, incident.flow_id)
        context = replace(snapshot.alert.context, domain=HOSTILE_NAME)
        alert = replace(snapshot.alert, details=replace(snapshot.alert.details, context=context))
        incident_store.save_incidents(connection, [replace(snapshot, alert=alert)])
    page.set_viewport_size({"width": 360, "height": 700})
    urls_with_name = []
    for url in list_page_urls(page):
        assert page.goto(url).ok and page.locator("img, script").count() == 0, url
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
        urls_with_name += [url] * (EXPECTED_TEXT in page.locator("main").inner_text())
    assert {"/", "/incidents", "/devices", f"/devices/{device.id}"} < set(urls_with_name)


def test_the_theme_follows_the_browser(page):
    colors = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colors.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colors) == 2
