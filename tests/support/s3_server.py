"""moto's S3 server on the loopback interface, with dummy credentials."""

import contextlib
import logging
import os

import pytest

from support.file_server import short_pauses


@contextlib.contextmanager
def serving_s3(is_unlucky=lambda: False):
    """Gives the `storage_options` of a server that has the empty bucket "bin".

    While `is_unlucky()`, a request gets a 503.
    """
    with pytest.MonkeyPatch.context() as patch, short_pauses():
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        import s3fs
        from moto.moto_api._internal.models import moto_api_backend
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        app = server._server.app

        def unreliable(request, respond):
            if not is_unlucky():
                return app(request, respond)
            respond("503 Slow Down", [("Content-Length", "0")])
            return [b""]

        server._server.app = unreliable
        try:
            url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
            options = {"endpoint_url": url, "key": "dummy", "secret": "dummy-secret"}
            s3fs.S3FileSystem(**options).mkdir("bin")
            yield options
        finally:
            server.stop()
            moto_api_backend.reset()  # All of a process's servers have the same buckets.
