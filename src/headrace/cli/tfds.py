"""`headrace tfds prepare`."""

import importlib
import os
import sys
from typing import Annotated, Any

import typer

from headrace._core.data.extras import require
from headrace.cli import output

app = typer.Typer(help="Datasets of TensorFlow Datasets.", no_args_is_help=True)

# Google's clients would look for credentials at a cloud machine's metadata address.
_OFFLINE = {"NO_GCE_CHECK": "true"}


def _library() -> Any:
    """TFDS, which then contacts nothing but the dataset's own sources."""
    for name, value in _OFFLINE.items():
        os.environ.setdefault(name, value)
    tfds = require("tensorflow_datasets", "tfds")
    # It would look in Google's bucket for metadata, prepared copies and the community's names.
    require("tensorflow_datasets.core.utils.gcs_utils", "tfds")._is_gcs_disabled = True
    visibility = require("tensorflow_datasets.core.visibility", "tfds")
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def _import_file(path: str) -> None:
    """A builder registers itself as it is defined, and TFDS finds its folder by its module."""
    folder, file = os.path.split(os.path.abspath(path))
    sys.path.insert(0, folder)
    importlib.import_module(file.removesuffix(".py"))


@app.command(no_args_is_help=True)
def prepare(
    name: Annotated[str, typer.Argument(help="Such as mnist, or glue/cola.")],
    data_dir: Annotated[
        str | None, typer.Option(help="By default $TFDS_DATA_DIR, or else ~/tensorflow_datasets.")
    ] = None,
    download_dir: Annotated[
        str | None, typer.Option(help="Where downloads are kept; by default in the data folder.")
    ] = None,
    manual_dir: Annotated[
        str | None, typer.Option(help="Holds the files that you have downloaded yourself.")
    ] = None,
    file_format: Annotated[
        str | None, typer.Option(help="tfrecord, array_record or parquet.")
    ] = None,
    builder_file: Annotated[
        str | None, typer.Option(help="A Python file that defines a builder of your own.")
    ] = None,
) -> None:
    """Download and prepare a dataset by its builder in tensorflow-datasets. No TensorFlow."""
    from headrace.tensorflow.installing import installed
    from headrace.tfds import builder_from_directory

    with installed(datasets=False):
        tfds = _library()
        if builder_file:
            _import_file(builder_file)
        try:
            builder = tfds.builder(name, data_dir=data_dir)
        except tfds.core.DatasetNotFoundError as error:
            advice = [line for line in str(error).splitlines() if "Did you mean" in line]
            raise ValueError(" ".join([f"TFDS has no dataset {name!r}.", *advice])) from None
        config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
        builder.download_and_prepare(
            download_dir=download_dir, download_config=config, file_format=file_format
        )
    info = builder_from_directory(str(builder.data_dir)).info
    for split in info.splits.values():
        output.say(f"{split.name}: {output.counted(split.num_examples, 'row')}")
    output.say(f"{info.full_name} is in {info.data_dir}", label="ok ", style="green")
