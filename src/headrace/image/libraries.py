"""The libraries of the `image` extra, imported on first use."""

from functools import cache
from typing import Any

from headrace._core.data.extras import require


@cache
def opencv() -> Any:
    return require("cv2", "image")


@cache
def simplejpeg() -> Any:
    return require("simplejpeg", "image")


@cache
def imagecodecs() -> Any:
    return require("imagecodecs", "image")


@cache
def pypng() -> Any:
    return require("png", "image")


@cache
def pillow(module: str) -> Any:
    return require(f"PIL.{module}", "image")
