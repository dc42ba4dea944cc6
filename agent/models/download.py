"""Fetching a file of known size over HTTP, carrying on from what is already on disk."""

import asyncio
import base64
import contextlib
import re
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from agent.config.broker import trusting
from agent.config.urls import Url
from agent.errors import AgentError

if TYPE_CHECKING:
    import aiohttp

SILENCE_SECONDS = 15  # before connecting again
BLOCK_BYTES = 1 << 18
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
    """One attempt."""
    import aiohttp

    address = address_of(url)
    if (have := file.stat().st_size if file.exists() else 0) >= size:
        return
    try:
        async with get(address, have) as response:
            have = _starting_point(response, address, have, size)
            with file.open("ab") as stream:
                stream.truncate(have)
                async for block in response.content.iter_chunked(BLOCK_BYTES):
                    if (have := have + len(block)) > size:
                        raise DownloadError(f"{address} sends more than the size of {size:,} bytes")
                    await asyncio.to_thread(stream.write, block)
                    on_progress(have)
    except (aiohttp.ClientError, asyncio.TimeoutError) as error:
        cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", None)
        raise InterruptedDownloadError(f"{address}: {cause or type(error).__name__}") from None
    except ValueError:
        raise DownloadError(f"the URL on {address} is malformed") from None
    if have < size:
        raise InterruptedDownloadError(f"{address} stopped after {have:,} of {size:,} bytes")


@contextlib.asynccontextmanager
async def get(address: Url, start: int = 0) -> AsyncIterator["aiohttp.ClientResponse"]:
    import aiohttp
    from yarl import URL

    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
    if address.username is not None:
        login = f"{address.username}:{address.password or ''}".encode()
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    url = address.without_login()
    exact = url.isascii() and " " not in url  # a presigned URL must go just as it is
    tls = trusting() if address.scheme == "https" else True
    timeout = aiohttp.ClientTimeout(connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    async with (
        aiohttp.ClientSession(timeout=timeout, auto_decompress=False, trust_env=True) as web,
        web.get(URL(url, encoded=exact), headers=headers, ssl=tls) as response,
    ):
        yield response


def _starting_point(response: "aiohttp.ClientResponse", address: Url, have: int, size: int) -> int:
    """A server that ignores ranges starts from 0."""
    status = response.status
    if status not in (200, 206):
        passing = status >= 500 or status in PASSING_STATUSES
        kind = InterruptedDownloadError if passing else DownloadError
        raise kind(f"{address} answered HTTP {status}")
    sent = re.match(r"bytes (\d+)-\d+/(\d+)?", response.headers.get("Content-Range", ""))
    if status == 200:
        start, total = 0, response.content_length
    elif sent and int(sent[1]) <= have:
        start, total = int(sent[1]), int(sent[2] or size)
    else:
        raise DownloadError(f"{address} answered with another range than was asked for")
    if total not in (None, size):
        raise DownloadError(f"the size of the file at {address} is {total:,} bytes, not {size:,}")
    return start
