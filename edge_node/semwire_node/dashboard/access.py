"""Who may use the page. On loopback that is any program on this machine, but no other web site."""

import hmac
from dataclasses import dataclass
from urllib.parse import urlsplit

from tornado.web import HTTPError, RequestHandler

from semwire_node.worker.gate import is_loopback

_COOKIE = "semwire_token"
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"


@dataclass(frozen=True)
class Access:
    token: str | None
    """Set, with TLS, when the page is served beyond loopback."""

    def check(self, handler: RequestHandler) -> None:
        request = handler.request
        handler.set_header("Content-Security-Policy", _POLICY)
        handler.set_header("X-Content-Type-Options", "nosniff")
        handler.set_header("Cross-Origin-Resource-Policy", "same-origin")
        handler.set_header("Referrer-Policy", "same-origin")
        # A site can point its own name at 127.0.0.1, but cannot make the browser send ours as the host.
        if self.token is None and not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
            raise HTTPError(403, reason="Host is not loopback")
        origin = request.headers.get("Origin")
        acts = request.method != "GET" or "Upgrade" in request.headers
        if (origin or acts) and origin != f"{request.protocol}://{request.host}":
            raise HTTPError(403, reason="Origin is not this page")
        if request.path.startswith("/api/") and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            raise HTTPError(403, reason="Origin is not this page")
        if self.token is not None:
            given = handler.get_query_argument("token", None)
            if not hmac.compare_digest((given or handler.get_cookie(_COOKIE) or "").encode(), self.token.encode()):
                raise HTTPError(403, reason="Open the address with its token")
            if given:
                handler.set_cookie(_COOKIE, given, httponly=True, secure=True, samesite="Lax")
