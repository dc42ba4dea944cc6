"""Who may see the page."""

import hmac
import ipaddress
import re
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from agent.errors import SettingsError

COOKIE_SECONDS = 30 * 86_400
STATIC = Path(__file__).with_name("static")
PUBLIC = ("/token.js", "/base.css", "/icon.svg")  # what the page that asks for the token needs
HEADERS = {
    # With Trusted Types and no policy, the browser itself refuses to turn any text into markup.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Access:
    """A page that another machine can reach, directly or by a proxy's name, has a token."""

    def __init__(self, host: str, token: str | None, allowed_hosts: Sequence[str]) -> None:
        if token is not None and not re.fullmatch(r"[\w.~+/=-]{16,256}", token, re.ASCII):
            raise SettingsError(
                "the token must be one word of 16 to 256 letters and digits; "
                "make one with `openssl rand -hex 16`"
            )
        private = is_loopback(host) and not allowed_hosts
        self.token = token or (None if private else secrets.token_urlsafe(24))
        own = socket.gethostname()
        self._names = {_name(name) for name in (host, own, f"{own}.local", *allowed_hosts)}

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "").lower()
        if not self._answers_to(_name(host)):
            raise web.HTTPForbidden(text="Unknown host name. Add it with --allow-host NAME.\n")
        if request.headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
            raise web.HTTPForbidden(text="Requests from other sites are refused.\n")
        if self.token and request.path not in PUBLIC:
            self._check_token(request, self.token, host)
        return await handler(request)

    def _answers_to(self, name: str) -> bool:
        """Any other name may be a stranger's, pointed at this address to read the page."""
        if is_loopback(name):
            return True
        return self.token is not None and (name in self._names or _address(name) is not None)

    def _check_token(self, request: web.Request, token: str, host: str) -> None:
        cookie = "edge-agent-" + re.sub(r"\W", "-", host)  # cookies do not tell ports apart
        if is_token(request.query.get("token", "").replace(" ", "+"), token):
            onward = web.HTTPSeeOther("./")  # which takes the token out of the address bar
            onward.set_cookie(cookie, token, max_age=COOKIE_SECONDS, httponly=True, samesite="Lax")
            raise onward
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (is_token(request.cookies.get(cookie, ""), token) or is_token(bearer, token)):
            why = "The token has changed" if cookie in request.cookies else "This page has a token"
            raise web.HTTPUnauthorized(
                text=(STATIC / "token.html").read_text("utf-8").replace("{why}", why),
                content_type="text/html",
                headers={"WWW-Authenticate": "Bearer"},
            )


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _name(host: str) -> str:
    """A Host header without its port."""
    return host if _address(host) else re.sub(r":[0-9]*$", "", host.lower()).strip("[]")


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"
