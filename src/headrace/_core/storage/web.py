"""One request over plain HTTP: to any server, to GCS, or to the Hugging Face Hub."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

from headrace._core.storage.files import Version, changed
from headrace._core.storage.stores import (
    Answer,
    Ranged,
    Store,
    content_range,
    file_system,
    whole_answer,
)
from headrace._core.storage.transfers import Status, in_thread
from headrace._core.storage.urls import StorageOptions, Url

_PACKED_STEP = 1 << 16


def _inflating(read: Callable[[int], Awaitable[bytes]]) -> Callable[[int], Awaitable[bytes]]:
    """aiohttp would unpack gzip too, but takes a body that is cut short for a whole one."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)

    async def read_inflated(size: int) -> bytes:
        nonlocal inflater
        while True:
            if inflater.eof:
                if not (packed := inflater.unused_data or await read(_PACKED_STEP)):
                    return b""
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
            else:
                packed = inflater.unconsumed_tail or await read(_PACKED_STEP)
            if data := inflater.decompress(packed, size):
                return data
            if not (packed or inflater.eof):
                raise ConnectionError("the compressed answer ends early")

    return read_inflated


async def _send(session: Any, url: Any, settings: dict[str, Any], *headers: Any) -> Any:
    import aiohttp

    merged = {"Accept-Encoding": "identity"}
    for more in (settings.get("headers", {}), *headers):
        merged.update(more)
    # Silence is timed by the caller; aiohttp's own limit is on the whole transfer.
    settings = {"timeout": aiohttp.ClientTimeout(total=None), **settings, "headers": merged}
    return await session.get(url, **settings)


class Http(Store):
    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        await self._prepare()
        async with asyncio.timeout(timeout):
            wanted = {"Range": f"bytes={start}-{stop - 1}"}
            response = await self._request(wanted, auto_decompress=False)
            first, size = content_range(response.headers.get("Content-Range"))
            # A part of a compressed answer cannot be unpacked, and its size is not the content's.
            encoding = _encoding(response)
            is_part = response.status in (206, 416)
            is_foreign = response.status == 200 and encoding not in ("", "gzip")
            if is_foreign or (is_part and (size is None or encoding)):
                response.close()
                response = await self._request({}, auto_decompress=encoding not in ("", "gzip"))
                encoding, is_part = _encoding(response), False
        if response.status != 200 and not is_part:
            response.release()
            raise Status(response.status, response.headers)
        tag, read = self._tag_in(response), response.content.read
        if response.status == 416:
            response.release()
            return whole_answer(Version(size, tag), start)
        if is_part:
            return Answer(Version(size, tag), first, read, response.release)
        version = Version(None if encoding else response.content_length, tag)
        read = _inflating(read) if encoding == "gzip" else read
        return Answer(version, None, read, response.release)

    async def _prepare(self) -> None:
        """What comes before a request, and does not count as the server's silence."""
        self._found = self._found or file_system(self._url)

    async def _request(self, headers: dict[str, str], **settings: Any) -> Any:
        system, path = await self._client()
        if not (host := self._url.links[0].host).isascii():
            path = path.replace(host, host.encode("idna").decode(), 1)
        session = await system.set_session()
        return await _send(session, system.encode_url(path), system.kwargs | settings, headers)

    def _tag_in(self, response: Any) -> str:
        # On GCS, the ETag also changes with an object's labels.
        names = ("x-goog-generation", "ETag", "Last-Modified")
        tag: str = next(filter(None, map(response.headers.get, names)), "")
        return tag.removeprefix("W/")


def _encoding(response: Any) -> str:
    encoding: str = response.headers.get("Content-Encoding", "").lower()
    return "" if encoding == "identity" else encoding


class Gcs(Http):
    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        system, path = await self._client()
        bucket, key, _ = system.split_path(path)
        if not key or self._url.address.endswith("/"):
            raise IsADirectoryError
        if hasattr(system, "_uses_grpc_data_path") and await system._uses_grpc_data_path(bucket):
            return await Ranged(self._url).get(start, stop, timeout)  # Zonal buckets have no HTTP.
        try:
            return await super().get(start, stop, timeout)
        except Status as error:
            if error.status == 404 and self.tag:
                raise changed(self._url, "it was written again, or deleted") from None
            if error.status == 404:
                await self._refuse_folder()
            raise

    async def _prepare(self) -> None:
        system, _ = await self._client()
        self._login = await in_thread(lambda: system._get_headers(None))  # It may renew a token.

    async def _request(self, headers: dict[str, str], **settings: Any) -> Any:
        system, path = await self._client()
        is_pinned = system.split_path(path)[2] is not None
        settings["params"] = system._get_params(
            {"generation": None if is_pinned else self.tag or None}
        )
        session = await system._set_session()
        return await _send(session, system.url(path), settings, self._login, headers)


class Hub(Http):
    """The Hub limits calls of its API, and less tightly the requests that it redirects to a CDN.

    So a file costs no call, and only its first request is redirected.
    """

    _place: Any = None
    _commit = ""  # That the first answer came from. Later ones ask for it.
    _copy: tuple[Any, str] | None = None  # The signed address on the CDN, and the file's tag.

    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        try:
            return await super().get(start, stop, timeout)
        except Status as error:
            if error.status == 404:
                await self._refuse_folder()
            raise

    async def _prepare(self) -> None:
        def find(system: Any, path: str) -> Any:
            try:
                place = system.resolve_path(path)
            except FileNotFoundError:
                system.invalidate_cache(path)  # Or it stays missing after a login.
                raise
            self._endpoint, self._login = system.endpoint, system._api._build_hf_headers()
            return place

        self._place = self._place or await self._call(find)
        if not self._place.path:
            raise IsADirectoryError

    def _address(self) -> str:
        from huggingface_hub import hf_hub_url

        place = self._place
        if hasattr(place, "bucket_id"):
            return f"{self._endpoint}/buckets/{place.bucket_id}/resolve/{quote(place.path)}"
        return hf_hub_url(
            place.repo_id,
            place.path,
            repo_type=place.repo_type,
            revision=self._commit or place.revision,
            endpoint=self._endpoint,
        )

    async def _request(self, headers: dict[str, str], **settings: Any) -> Any:
        web, address = file_system(Url(self._address(), StorageOptions()))
        session = await web.set_session()
        if self._copy:
            response = await _send(session, self._copy[0], settings, headers)
            if response.status not in (400, 401, 403, 404, 410):
                return response
            response.release()  # The signature has expired.
        response = await _send(session, web.encode_url(address), settings, self._login, headers)
        if response.status in (200, 206):
            self._commit = _from_hub(response, "X-Repo-Commit")
            is_copy = response.url.origin() != web.encode_url(address).origin()
            self._copy = (response.url, self._tag_in(response)) if is_copy else None
        return response

    def _tag_in(self, response: Any) -> str:
        if self._copy and response.url == self._copy[0] and not response.history:
            return self._copy[1]
        return _from_hub(response, "X-Linked-ETag") or super()._tag_in(response)


def _from_hub(response: Any, header: str) -> str:
    hops = (*response.history, response)
    return next((hop.headers[header] for hop in hops if header in hop.headers), "")
