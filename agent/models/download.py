"""Fetching a file of known size over HTTP, carrying on from what is already on disk."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from agent.config.broker import trusting
from agent.config.urls import Url
from agent.errors import AgentError, system_error

if TYPE_CHECKING:
    import httpx

SILENCE_SECONDS = 15  # before connecting again
PASSING_STATUSES = (408, 425, 429)


class DownloadError(AgentError):
    """Trying again would not help. The text names the host alone, as a URL may hold a secret."""


class InterruptedDownloadError(DownloadError):
    """Trying again may help."""


def address_of(url: str) -> Url:
    try:
        return Url.parse(url)
    except ValueError as error:
        raise DownloadError(str(error)) from None


async def download(url: str, file: Path, size: int, on_progress: Callable[[int], None]) -> None:
    """Make one attempt to complete the file."""
    import httpx

    address = address_of(url)
    if (have := file.stat().st_size if file.exists() else 0) >= size:
        return
    try:
        async with get(address, have) as response:
            have = _starting_point(response, address, have, size)
            with file.open("ab") as stream:
                stream.truncate(have)
                async for block in response.aiter_raw():
                    if (have := have + len(block)) > size:
                        raise DownloadError(f"{address} sends more than the size of {size:,} bytes")
                    await asyncio.to_thread(stream.write, block)
                    on_progress(have)
    except (httpx.HTTPError, ssl.SSLError) as error:
        cause = system_error(error) or type(error).__name__
        raise InterruptedDownloadError(f"{address}: {cause}") from None
    except (httpx.InvalidURL, ValueError):
        raise DownloadError(f"the URL on {address} is malformed") from None
    if have < size:
        raise InterruptedDownloadError(f"{address} stopped after {have:,} of {size:,} bytes")


@contextlib.asynccontextmanager
async def get(address: Url, start: int = 0) -> AsyncIterator["httpx.Response"]:
    import httpx

    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
    login = None if address.username is None else (address.username, address.password or "")
    web = httpx.AsyncClient(verify=trusting(), timeout=SILENCE_SECONDS, follow_redirects=True)
    url = address.without_login()
    async with web, web.stream("GET", url, headers=headers, auth=login) as response:
        yield response


def _starting_point(response: "httpx.Response", address: Url, have: int, size: int) -> int:
    """Return the offset at which the body starts, which is 0 if the server ignores ranges."""
    status = response.status_code
    if status not in (200, 206):
        passing = status >= 500 or status in PASSING_STATUSES
        kind = InterruptedDownloadError if passing else DownloadError
        raise kind(f"{address} answered HTTP {status}")
    sent = re.match(r"bytes (\d+)-\d+/(\d+)?", response.headers.get("Content-Range", ""))
    if status == 200:
        start, total = 0, int(response.headers.get("Content-Length", size))
    elif sent and int(sent[1]) <= have:
        start, total = int(sent[1]), int(sent[2] or size)
    else:
        raise DownloadError(f"{address} answered with another range than was asked for")
    if total != size:
        raise DownloadError(f"the size of the file at {address} is {total:,} bytes, not {size:,}")
    return start
