"""`review`: serve a run's report on this machine alone."""

import getpass
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, Self

from markupsafe import Markup
from waitress import create_server, wasyncore

from histoquorum.arguments import takes
from histoquorum.errors import InputError
from histoquorum.reviewing.app import Site, make_app
from histoquorum.reviewing.requests import ReviewRequest

_HOST = "127.0.0.1"
# A browser keeps the reviewer's place for each port, so the same one is best.
_USUAL_PORT = 8470
_THREADS = 12  # twice the connections that a browser opens


class ReviewServer:
    """A running server. Open its `url`, and `close` it or use it in a `with` block."""

    def __init__(self, site: Site, reviewer: str, port: int | None) -> None:
        token, listening = secrets.token_urlsafe(24), _listen(port)
        self.url = f"http://{_HOST}:{listening.getsockname()[1]}/{token}/"
        self.decisions = site.ledger.path if site.ledger else None
        self._site, self._channels = site, dict[int, Any]()
        app = make_app(site, token, reviewer)
        self._server = create_server(app, self._channels, sockets=[listening], threads=_THREADS)
        self._thread = Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        with self, suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                self._thread.join(0.5)  # on Windows, Ctrl-C does not end a longer wait

    def close(self) -> None:
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join()
            self._site.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        kept = f"\nEach decision is written at once to {self.decisions}." if self.decisions else ""
        return f"Open this address in a browser on this computer:\n{self.url}{kept}"

    def _repr_html_(self) -> str:
        return Markup('<a href="{0}" target="_blank">{0}</a>').format(self.url)


@takes(ReviewRequest)
def review(request: ReviewRequest) -> ReviewServer:
    """Start serving the viewer of a run, and return at once.

    The server listens on this computer alone, and answers only under its `url`, which holds a
    new token each time. It runs until it is closed, or until Python ends.

    Examples
    --------
    >>> fused = hq.fuse(hq.simulate("simulated", cores=6, size=96), "fused").out
    >>> server = hq.review(fused)
    >>> server.url.startswith("http://127.0.0.1:")
    True
    >>> server.close()
    """
    decisions, images = (Path(p) if p else None for p in (request.decisions, request.images))
    if images and not images.is_dir():
        raise InputError(f"--images {images} is not a folder.")
    site = Site(Path(request.folder).absolute(), decisions, images)
    return ReviewServer(site, request.reviewer or _login(), request.port)


def _login() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return ""


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise InputError(f"Port {port} cannot be used ({error}). Give another --port.") from None
