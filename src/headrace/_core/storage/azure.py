"""One request to Azure's blob storage, through the client that adlfs configures."""

import asyncio
from typing import Any

from headrace._core.storage.files import Version, changed
from headrace._core.storage.stores import (
    SLOWEST_BYTES_A_SECOND,
    Answer,
    Store,
    content_range,
    whole_answer,
)
from headrace._core.storage.transfers import status_of


class Azure(Store):
    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        system, path = await self._client()
        container, name, version_id = system.split_path(path)
        if not name or name.endswith("/"):
            raise IsADirectoryError
        settings = {"version_id": version_id, "retry_total": 0, "read_timeout": timeout}
        settings |= {"headers": {"If-Match": self.tag}} if self.tag else {}
        try:
            async with (
                asyncio.timeout(timeout + (stop - start) / SLOWEST_BYTES_A_SECOND),
                system.service_client.get_blob_client(container, name) as blob,
            ):
                about, size, data = await _download(blob, start, stop, settings)
        except Exception as error:
            if status_of(error) == 412:
                raise changed(self._url) from None
            if status_of(error) == 404:
                await self._refuse_folder()
            raise
        marks = {key.lower(): value for key, value in (about.metadata or {}).items()}
        if "true" in (marks.get("hdi_isfolder"), marks.get("is_directory")):
            raise IsADirectoryError
        return whole_answer(Version(size, about.etag), start, data)


async def _download(
    blob: Any, start: int, stop: int, settings: dict[str, Any]
) -> tuple[Any, int | None, bytes]:
    """The blob's properties, its size, and the bytes of a range as they are stored."""
    try:
        body = await blob.download_blob(start, stop - start, decompress=False, **settings)
    except Exception as error:
        if status_of(error) != 416:
            raise
        about = await blob.get_blob_properties(**settings)
        return about, about.size, b""
    return body.properties, content_range(body.properties.content_range)[1], await body.readall()
