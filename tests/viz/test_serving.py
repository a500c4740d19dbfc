"""Who may reach the viewer's server, and what a bad message does to it."""

import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pytest
import viser
from support import DEMO, SEED, random_policy, task_for
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from gnnpolicy.viz.viewer.panel import Panel
from gnnpolicy.viz.viewer.player import Player
from gnnpolicy.viz.viewer.serving import serving


@pytest.fixture(scope="module")
def served():
    with serving(0) as (server, url):
        yield server, url


def socket_to(url, origin=None):
    protocols = [f"viser-v{viser.__version__}"]
    return connect(url.replace("http", "ws", 1), origin=origin, subprotocols=protocols, proxy=None)


def status_of(url, path, headers=None):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers or {})
    with connection.getresponse() as response:
        return response.status


def test_the_page_and_its_socket_need_the_token(served):
    _, url = served
    root, _, token = url.rpartition("/")
    assert [status_of(url, f"/{token}{end}") for end in ("", "/", "?a=1")] == [200] * 3
    for path in ("/", "/index.html", f"/{token[:-1]}", f"/{token}0", f"/?{token}", "/%C3%A9"):
        assert status_of(url, path) == 403
        with pytest.raises(InvalidStatus, match="403"):
            socket_to(root + path, root)
    with socket_to(url, root) as connection:
        assert connection.recv(10)
    with serving(0) as (_, other):
        assert len(token) == 32 and not other.endswith(token)


def test_another_page_is_refused_even_with_the_token(served):
    _, url = served
    root, path = url.rpartition("/")[0], urlsplit(url).path
    for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"{root}.example"):
        with pytest.raises(InvalidStatus, match="403"):
            socket_to(url, origin)
    # Only the headers differ: the first is a name that points here, and the second an SSH tunnel.
    for host, status in (("other.example", 403), ("localhost:9000", 200)):
        assert status_of(url, path, {"Host": host, "Origin": f"http://{host}"}) == status


@pytest.mark.parametrize("frame", ["text", b"", b"\xc1", b"\x01", b"\x81\xa4type\xa1x"])
def test_a_malformed_frame_gets_one_line(served, frame, caplog, capfd):
    with socket_to(served[1]) as connection, pytest.raises(ConnectionClosed):
        connection.send(frame)
        while True:
            connection.recv(10)
    [record] = [record for record in caplog.records if record.levelname != "DEBUG"]
    assert "could not be used" in record.getMessage() and not record.exc_info
    assert "Traceback" not in capfd.readouterr().err


def test_no_value_that_a_client_sends_leaves_the_sliders_range(served, caplog):
    server, url = served
    player = Player(random_policy(), task_for(DEMO, "walk"), SEED)
    panel = Panel(server.gui, player)
    ahead, left, turn = (slider for slider, _ in panel._sliders.values())
    with socket_to(url) as connection:
        for slider, value in ((ahead, "fast"), (left, np.nan), (turn, 1e300)):
            update = {"uuid": slider._impl.uuid, "updates": {"value": value}}
            connection.send(msgspec.msgpack.encode({"type": "GuiUpdateMessage"} | update))
        deadline = time.monotonic() + 10
        while not (turn.value and caplog.records) and time.monotonic() < deadline:
            time.sleep(0.01)
    panel.obey()
    assert player.asked.tolist() == [0, 0, turn.max]
    assert [record.name for record in caplog.records] == ["gnnpolicy"]
