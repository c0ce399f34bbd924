"""One request to S3, through the client that s3fs configures."""

import asyncio
import contextlib
import weakref
from typing import Any

from headrace._core.storage.files import Version, changed
from headrace._core.storage.stores import (
    Answer,
    Store,
    content_range,
    file_system,
    version_in,
    whole_answer,
)
from headrace._core.storage.transfers import MOST_REQUESTS, Status, status_of
from headrace._core.storage.urls import Url

_connecting: weakref.WeakKeyDictionary[Any, asyncio.Lock] = weakref.WeakKeyDictionary()


class S3(Store):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        # Retries and time-outs are ours; the client's own would multiply them.
        ours = {"retries": {"max_attempts": 0}, "read_timeout": None}
        config = {**ours, "max_pool_connections": MOST_REQUESTS}
        self._system, self._path = file_system(url, config_kwargs=config)
        self._system.retries = 1

    async def get(self, start: int, stop: int, timeout: float) -> Answer:
        system = self._system
        bucket, key, version_id = system.split_path(self._path)
        if not key or self._url.address.endswith("/"):
            raise IsADirectoryError
        name = {"Bucket": bucket, "Key": key, **system.req_kw}
        name |= {"VersionId": version_id} if version_id else {}
        name |= {"IfMatch": self.tag} if self.tag else {}
        # Requests that begin together would each make a client.
        async with _connecting.setdefault(system, asyncio.Lock()):
            await system.set_session()
        async with asyncio.timeout(timeout):
            try:
                found = await system._call_s3(
                    "get_object", Range=f"bytes={start}-{stop - 1}", **name
                )
            except FileNotFoundError:
                system.invalidate_cache(self._path)
                with contextlib.suppress(PermissionError):
                    version_in(await system._info(self._path))  # Raises for a folder.
                raise
            except OSError as error:
                if status_of(error) == 412:
                    raise changed(self._url) from None
                if status_of(error) != 416:
                    raise
                found = await system._call_s3("head_object", **name)
                return whole_answer(Version(found["ContentLength"], found["ETag"]), start)
        body, about = found["Body"], found["ResponseMetadata"]
        if about["HTTPStatusCode"] not in (200, 206):
            body.close()
            raise Status(about["HTTPStatusCode"], about["HTTPHeaders"])
        first, size = content_range(found.get("ContentRange"))
        version = Version(found["ContentLength"] if size is None else size, found.get("ETag", ""))
        return Answer(version, None if size is None else first, body.read, body.close)
