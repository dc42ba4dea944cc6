"""URLs as people type them, passwords included."""

import contextlib
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

SEALED = "sealed:"  # It starts a password or a URL's path that only one device can read.
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_HOST_THEN_PATH = re.compile(r"(^|@)(\[[0-9A-Fa-f:.]+\]|[^:/?@]+)(:\d*)?[/?]")


class AmbiguousUrlError(ValueError):
    """The text quotes nothing of the URL, since any part of it could be the password."""

    def __init__(self) -> None:
        super().__init__(
            "the URL can be read in two ways, so its password could go to the wrong host; "
            "write a / or ? in the password as %2F or %3F, and an @ after the host as %40, "
            "as in user:pass%2Fword@host/path?mail=me%40example.com"
        )


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def is_sealed(text: str) -> bool:
    return re.fullmatch(rf"(\w+://[^/@]+/)?{SEALED}[\w-]{{100,}}", text) is not None


@dataclass(frozen=True)
class Url:
    """Prints as scheme and host alone, since cameras also take passwords in paths and queries."""

    scheme: str
    host: str
    port: int | None
    path: str = field(repr=False)  # with the query
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url":
        """The login ends at the last `@`, so a password seldom has to be escaped.

        Raises AmbiguousUrlError if what precedes that `@` could also be a host and a path.
        """
        login = text.partition("://")[2].rpartition("@")[0]
        if not _HOST_THEN_PATH.search(login):
            return cls._split(text, has_login=True)
        if re.match(r"[^?]*[:@]", login):
            raise AmbiguousUrlError
        return cls._split(text, has_login=False)  # With no `:` there is no password to misplace.

    @classmethod
    def parse_broker(cls, text: str) -> "Url":
        """A broker's path never holds an `@`, so all that precedes the last one is the login."""
        return cls._split(text, has_login=True)

    @classmethod
    def parse_standard(cls, text: str) -> "Url":
        """Read a URL that a server wrote, by RFC 3986. Any login in it is left out."""
        return cls._split(re.sub(r"^([^/]*//)[^/?]*@", r"\1", text), has_login=False)

    @classmethod
    def _split(cls, text: str, has_login: bool) -> "Url":
        if not is_url(text):
            raise ValueError("must be a URL, of the form scheme://host:port")
        scheme, _, rest = text.strip().partition("://")
        login = ""
        if has_login:
            login, _, rest = rest.rpartition("@")
        try:
            parts = urlsplit(f"//{rest}", allow_fragments=False)
            host, port = parts.hostname, parts.port
        except ValueError:
            raise ValueError("has a bad host or port; write an IPv6 address as [::1]") from None
        if not host:
            raise ValueError("names no host")
        username, colon, password = login.partition(":")
        path = rest.removeprefix(parts.netloc)
        secret = unquote(password) if colon else None
        return cls(scheme.lower(), host, port, path, unquote(username) or None, secret)

    def __str__(self) -> str:
        return f"{self.scheme}://{self._authority}"

    def without_login(self) -> str:
        return f"{self.scheme}://{self._authority}{self.path}"

    def with_login(self) -> str:
        """Return the whole URL, properly encoded. Hand it to a library, and never show it."""
        if self.username is None:
            return self.without_login()
        login = f"{quote(self.username, safe='')}:{quote(self.password or '', safe='')}"
        return f"{self.scheme}://{login}@{self._authority}{self.path}"

    @property
    def _authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def reads_two_ways(text: str) -> bool:
    """Tell whether parsers could disagree on which part is the host."""
    login, at, _ = text.partition("://")[2].rpartition("@")
    return bool(re.search(r"[\s\\#\0-\x1f]", text) or (at and re.search("[@/?]", login)))


def may_hold_secret(text: str) -> bool:
    """Tell whether a URL has a password, a query, or a path that mentions a password."""
    url = Url.parse(text)
    return url.password is not None or bool(re.search(r"(?i)\?|pass|pwd|token|=", url.path))


def hide_secrets(text: str) -> str:
    """Return the text, with each URL in it cut down to scheme, host and port."""

    def cut(found: re.Match[str]) -> str:
        url = found[0].rstrip(":;,.'\")")
        return shown(url) + found[0][len(url) :]

    # A password may hold spaces, so a URL runs on to the last @ that is near.
    return re.sub(r"[A-Za-z][A-Za-z0-9+.-]{0,15}://(.{0,200}\S@)?\S*", cut, text)


def hide_passwords(text: str) -> str:
    """Hide the passwords in a URL that lacks its `scheme://`, and so is taken for a path."""
    return re.sub(r"(?i)(pass(?:w|word|wd|phrase)?|pwd?|token)=\S*[^\s:]", r"\1=...", text)


def shown(text: str) -> str:
    """Return a URL's scheme, host and port, or its scheme alone if the host is not certain."""
    with contextlib.suppress(ValueError):
        return str(Url.parse(text))
    return f"{text.partition(':')[0]}://..."
