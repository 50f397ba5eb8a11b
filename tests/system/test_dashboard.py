import http.client
import io
import json
import ssl
import subprocess
import zipfile
from urllib.parse import urlsplit

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import semwire
from semwire.maps.pictures import colour
from semwire_node.cli import main
from semwire_node.dashboard.server import dashboard
from semwire_node.instruments import sem
from tests.edge_node.test_class_free import COUNTS, ROCK, YX
from tests.system.browser import chromium, drawn, in_page, wait
from tests.system.processes import kill

HOSTILE = "<img src=x onerror=document.title=1> & </script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def text(browser, name):
    return browser.find_element("id", name).text


def request(address, path, method="GET", body=None, **headers):
    url = urlsplit(address)
    if url.scheme == "https":
        connection = http.client.HTTPSConnection(url.netloc, context=ssl._create_unverified_context())
    else:
        connection = http.client.HTTPConnection(url.netloc)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response.status, response.read()


def shows(browser, field):
    """Wait until the page has drawn the worker's map. A refresh may replace that while we look."""

    def equal():
        result = field.result()
        if in_page(browser, "return page.fields.get(given[0])?.latest.revision", result.field) == result.revision:
            expected = colour(result.labels, result.classes) * (result.labels >= 0)[..., None]
            return np.array_equal(drawn(browser, result.field, ROCK.shape), expected)

    wait(browser, equal)


def test_the_page_draws_the_workers_map_live_after_a_late_join_and_after_a_restart(browser, serve):
    spawned = serve()
    with dashboard(spawned.endpoint) as address, semwire.connect(spawned.endpoint) as worker:
        browser.get(address)
        wait(browser, lambda: "No runs yet" in text(browser, "empty"))
        field = sem.open_field(worker, ROCK, HOSTILE)
        sem.scan(field, ROCK)
        wait(browser, lambda: "first EDS points" in text(browser, "empty"))
        order = np.random.default_rng(0).permutation(len(YX))
        for rows in np.array_split(order[:900], 9):
            field.add_points(YX[rows], COUNTS[rows])
            shows(browser, field)
        browser.get(address)
        shows(browser, field)
        assert browser.get_log("browser") == []
        kill(spawned)
        wait(browser, lambda: "worker is not answering" in text(browser, "alert"))
        serve()
        field.add_points(YX[order[900:]], COUNTS[order[900:]])
        field.close()
        shows(browser, field)
        wait(browser, lambda: not text(browser, "alert") and text(browser, "points") == f"{len(YX):,}")
        assert HOSTILE in text(browser, "runs") and browser.title == "semwire"


def test_picking_renaming_merging_and_the_report(browser, serve):
    endpoint = serve().endpoint
    with dashboard(endpoint) as address, semwire.connect(endpoint) as worker:
        field = sem.open_field(worker, ROCK, "edits")
        sem.scan(field, ROCK)
        field.add_points(YX, COUNTS)
        before = field.close()
        browser.get(address)
        shows(browser, field)
        wait(browser, lambda: "Quartz" in text(browser, "legend"))
        browser.find_element("id", "map").send_keys("+", "0", Keys.ENTER)
        wait(browser, lambda: before.classes[before.labels[80, 100]].name in text(browser, "spectrum-title"))
        browser.find_element("xpath", "//button[contains(., 'Pyrite')]").send_keys(Keys.ENTER)
        wait(browser, lambda: {"S", "Fe"} <= set(text(browser, "spectrum").split()))
        browser.find_element("id", "name").click()
        ActionChains(browser).key_down(Keys.CONTROL).send_keys("a").key_up(Keys.CONTROL).send_keys(
            HOSTILE, Keys.ENTER
        ).perform()
        wait(browser, lambda: HOSTILE in text(browser, "legend"))
        Select(browser.find_element("id", "into")).select_by_visible_text("Quartz")
        browser.find_element("id", "merge").click()
        wait(browser, lambda: HOSTILE not in text(browser, "legend"))
        assert len(field.result().classes) == len(before.classes) - 1
        shows(browser, field)
        wait(browser, lambda: browser.find_element("id", "unmerge").is_displayed())
        browser.find_element("id", "unmerge").click()
        wait(browser, lambda: HOSTILE in text(browser, "legend"))
        np.testing.assert_array_equal(field.result().labels, before.labels)
        assert browser.title == "semwire"
        page = zipfile.ZipFile(io.BytesIO(request(address, "/api/report?run=edits")[1])).read("report.html").decode()
        assert "&lt;img src=x" in page and HOSTILE not in page


def test_other_sites_are_turned_away(endpoint):
    with dashboard(endpoint) as address:
        own, body = address.rstrip("/"), json.dumps({"run": "none", "phase": 0, "value": "x"})
        socket = {
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec_WebSocket_Key": "a" * 22 + "==",
            "Sec_WebSocket_Version": "13",
        }
        assert request(address, "/api/runs")[0] == 200
        assert request(address, "/api/rename", "POST", body, Origin=own)[0] == 400
        for path, method, headers in [
            ("/", "GET", {"Host": "rebound.example"}),
            ("/api/runs", "GET", {"Origin": "http://other.example"}),
            ("/api/runs", "GET", {"Sec_Fetch_Site": "cross-site"}),
            ("/api/rename", "POST", {"Origin": "http://127.0.0.1:1"}),
            ("/api/rename", "POST", {}),
            ("/api/changes?run=x", "GET", {"Origin": "http://other.example", **socket}),
            ("/../access.py", "GET", {}),
        ]:
            assert request(address, path, method, body if method == "POST" else None, **headers)[0] == 403, path


def test_tls_comes_with_a_token_and_is_needed_beyond_loopback(endpoint, tmp_path, capsys):
    assert main(["dashboard", "--host", "0.0.0.0"]) == 1 and "needs TLS" in capsys.readouterr().err
    tls = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=localhost",
        "-out",
        tls[0],
        "-keyout",
        tls[1],
    ]
    subprocess.run(command, check=True, capture_output=True)
    with dashboard(endpoint, tls=tls) as address:
        token = address.split("=")[1]
        assert [request(address, path)[0] for path in ("/", "/api/runs?token=guess", f"/?token={token}")] == [
            403,
            403,
            200,
        ]
        assert request(address, "/api/runs", Cookie=f"semwire_token={token}")[0] == 200


def test_a_read_only_key_turns_editing_off(browser, serve, tmp_path):
    keys = {name: tmp_path / f"{name}.key" for name in ("sem", "wall")}
    for name, out in keys.items():
        main(
            ["keys", name, "--keys-dir", str(tmp_path / "keys"), "--out", str(out), *["--read-only"] * (name == "wall")]
        )
    endpoint = serve(f"--keys-dir={tmp_path / 'keys'}").endpoint
    with dashboard(endpoint, keys["wall"]) as address, semwire.connect(endpoint, key=keys["sem"]) as worker:
        field = sem.open_field(worker, ROCK, "locked")
        sem.scan(field, ROCK)
        field.add_points(YX, COUNTS)
        browser.get(address)
        wait(browser, lambda: "Quartz" in text(browser, "legend"))
        browser.find_element("xpath", "//button[contains(., 'Quartz')]").click()
        wait(browser, lambda: "Quartz" in text(browser, "spectrum-title"))
        assert "read-only" in text(browser, "worker") and not browser.find_element("id", "edit").is_displayed()
        body = json.dumps({"run": "locked", "phase": 0, "value": "x"})
        assert b"read-only" in request(address, "/api/rename", "POST", body, Origin=address.rstrip("/"))[1]
