"""The viewer's server, which answers only at a secret address on this machine.

viser has no access control and takes no hook for it. So the checks are put around the call by
which viser starts its `websockets` server, and every request passes them before viser sees it.
"""

import asyncio
import io
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from gnnpolicy.errors import Error, require

if TYPE_CHECKING:
    from viser import ViserServer
    from websockets.asyncio.server import Server, ServerConnection
    from websockets.http11 import Request, Response

HOST = "127.0.0.1"
USUAL_PORT = 8080
_LOCAL_NAMES = (HOST, "localhost", "[::1]")  # the near end of an SSH tunnel may be any of them
_NO_TOKEN = "Open the whole address that gnnpolicy play printed. It is new at each start.\n"
_FOREIGN_PAGE = "Only the viewer's own page may connect.\n"
log = logging.getLogger("gnnpolicy")


@contextmanager
def serving(port: int | None) -> Iterator[tuple["ViserServer", str]]:
    """Yield a server, and its address with the token."""
    viser = require("viser", "play", "The viewer")
    websocket_server = require("websockets.asyncio.server", "play", "The viewer")
    if port:  # viser would take another port, which an SSH tunnel would miss
        _check_free(port)
    gate = _Gate(websocket_server.serve)
    # viser prints a banner, even when not verbose.
    with patch.object(websocket_server, "serve", gate.serve), redirect_stdout(io.StringIO()):
        server = viser.ViserServer(
            HOST, USUAL_PORT if port is None else port, label="gnnpolicy", verbose=False
        )
    try:
        if not gate.is_in_place:
            raise Error(
                f"viser {viser.__version__} cannot be closed to other users and pages. "
                'Run: pip install "viser==1.1.1"'
            )
        server.request_share_url = lambda *_: None  # it would open a tunnel to viser's own site
        server.gui.configure_theme(show_share_button=False, show_logo=False, control_width="large")
        server.gui.main_panel.dock_right()
        # The page connects to its own path, but drops the query. So the token is in the path.
        yield server, f"http://{HOST}:{server.get_port()}/{gate.token}"
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise Error(f"Cannot listen on port {port}: {cause}. Choose another --port.") from error


class _Gate:
    """Refuses requests that lack the token or come from another page."""

    def __init__(self, serve: Callable[..., "Server"]) -> None:
        self._serve = serve
        self.token = secrets.token_hex(16)
        self.is_in_place = False

    def serve(
        self,
        handler: Callable[["ServerConnection"], Awaitable[None]],
        *address: str | int,
        process_request: Callable[["ServerConnection", "Request"], "Response | None"],
        **options: Any,
    ) -> "Server":
        """Stand in for `websockets`' function of this name, in viser's event loop."""

        def admit(connection: "ServerConnection", request: "Request") -> "Response | None":
            token, _, rest = request.path.partition("?")[0].removeprefix("/").partition("/")
            if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
                return connection.respond(HTTPStatus.FORBIDDEN, _NO_TOKEN)
            if not _is_from_own_page(request):
                return connection.respond(HTTPStatus.FORBIDDEN, _FOREIGN_PAGE)
            request.path = f"/{rest}"
            return process_request(connection, request)

        async def converse(connection: "ServerConnection") -> None:
            try:
                await handler(connection)
            except Exception as error:  # viser lets out whatever decoding a frame raises
                _note_bad_message(error)

        # A frame that decodes is handled in a task of its own, whose failure goes to the loop.
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: _note_bad_message(context.get("exception"))
        )
        # websockets would log a traceback for each request that is not HTTP.
        silent = logging.Logger("websockets", logging.CRITICAL)
        self.is_in_place = True
        return self._serve(converse, *address, process_request=admit, logger=silent, **options)


def _is_from_own_page(request: "Request") -> bool:
    """A browser names the page that connects in `Origin`. Other programs send none."""
    own_pages = [
        f"http://{host}"
        for host in request.headers.get_all("Host")
        if host in _LOCAL_NAMES or host.rpartition(":")[0] in _LOCAL_NAMES
    ]
    return all(origin in own_pages for origin in request.headers.get_all("Origin"))


def _note_bad_message(error: BaseException | None) -> None:
    log.warning(
        "A client's message could not be used (%s), and is ignored. "
        "If the page has stopped, reload it.",
        type(error).__name__,
    )
