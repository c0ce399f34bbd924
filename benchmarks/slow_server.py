"""Serves the benchmarks' data on the loopback interface, as slowly as an object store answers."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from benchmarks.workload import DATA_FOLDER

DELAY_SECONDS = 0.03


@contextlib.contextmanager
def serving() -> Iterator[str]:
    """Gives the URL of the data folder. The server has a process of its own."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout
            yield f"http://127.0.0.1:{int(run.stdout.readline())}"
        finally:
            run.terminate()


def counts(url: str) -> tuple[int, int]:
    """The requests, and the bytes asked for, since this was last called."""
    with urllib.request.urlopen(f"{url}/counts") as answer:
        requests, size = json.load(answer)
    return requests, size


def main() -> None:
    from aiohttp import web

    sizes: list[int] = []

    async def send_counts(_: web.Request) -> web.StreamResponse:
        found = [len(sizes), sum(sizes)]
        sizes.clear()
        return web.json_response(found)

    async def send_file(request: web.Request) -> web.StreamResponse:
        await asyncio.sleep(DELAY_SECONDS)
        path = DATA_FOLDER / request.match_info["name"]
        is_sent = request.method == "GET" and path.is_file()
        sizes.append(len(range(path.stat().st_size)[request.http_range]) if is_sent else 0)
        return web.FileResponse(path)

    app = web.Application()
    app.add_routes([web.get("/counts", send_counts), web.get("/{name:.+}", send_file)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=256)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None)


if __name__ == "__main__":
    main()
