"""The tree in features.json: what each part of a row is, under TFDS's names."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array
from headrace._core.data.errors import DataError
from headrace._core.data.spec import DType, Shape, as_dtype, as_shape
from headrace.tfds.folders import child, read_text


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: DType
    encoding: str = field(default="none", repr=False)  # Or "bytes", "zlib" or "image".
    optional: bool = field(default=False, repr=False)


class Text(Tensor):
    pass


class Image(Tensor):
    def decode_example(self, example: Any) -> Any:
        """The pixels of an image that `SkipDecoding` left as bytes."""
        return pixels_of(np.asarray(example, object).item(), self)


def pixels_of(data: bytes, tensor: Tensor) -> Array:
    from headrace.image.decoding import picture, read_header

    if tensor.dtype == np.float32:  # The four bytes of each value are stored as RGBA.
        return np.ascontiguousarray(picture(read_header(data), 4)).view(np.float32)
    channels = tensor.shape[-1]  # Grey with alpha is only had as a file's own.
    return picture(read_header(data), channels if channels in (1, 3, 4) else 0, tensor.dtype)


@dataclass(frozen=True, kw_only=True)
class Audio(Tensor):
    sample_rate: int | None


@dataclass(frozen=True, kw_only=True)
class ClassLabel(Tensor):
    num_classes: int
    _names: list[str] | None = field(repr=False)

    @property
    def names(self) -> list[str]:
        """The numbers as text, if the classes have no names."""
        return list(self._names or map(str, range(self.num_classes)))

    def int2str(self, int_value: Any) -> str:
        if not 0 <= (number := operator.index(int_value)) < self.num_classes:
            raise ValueError(f"int_value must be from 0 to {self.num_classes - 1}, got {number}")
        return self._names[number] if self._names else str(number)

    def str2int(self, str_value: str) -> int:
        if str_value not in (names := self.names):
            raise ValueError(f"str_value must be one of {checks.brief(names)}, got {str_value!r}")
        return names.index(str_value)


class LabeledImage(ClassLabel):
    """A mask, with a class for each pixel."""


@dataclass(frozen=True)
class FeaturesDict(Mapping[str, "Feature"]):
    features: dict[str, Feature]

    def __getitem__(self, key: str) -> Feature:
        return self.features[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def shape(self) -> dict[str, Any]:
        return {key: feature.shape for key, feature in self.items()}

    @property
    def dtype(self) -> dict[str, Any]:
        return {key: feature.dtype for key, feature in self.items()}


@dataclass(frozen=True)
class Sequence:
    """As in TFDS, it has the keys and attributes of its `feature`."""

    feature: Feature
    length: int | None = None

    def __getitem__(self, key: str) -> Feature:
        return self.feature[key]  # type: ignore[index]

    def __contains__(self, key: str) -> bool:
        return key in self.feature  # type: ignore[operator]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Unpickling asks before there is a `feature`.
            raise AttributeError(name)
        return getattr(self.feature, name)

    @property
    def shape(self) -> Any:
        def longer(shape: Any) -> Any:
            if isinstance(shape, dict):
                return {key: longer(inner) for key, inner in shape.items()}
            return (self.length, *shape)

        return longer(self.feature.shape)


class Steps(Sequence):
    """TFDS's `Dataset` feature, such as the steps of an RLDS episode: a dataset in each row."""


Feature = Tensor | FeaturesDict | Sequence
_TEXT = Text((), str)


def feature_from(node: dict[str, Any], folder: str, path: tuple[str, ...] = ()) -> Feature:
    """`node` has the name of a class, and one more key for its kind."""
    match node:
        case {"featuresDict": content}:
            parts = sorted(content.get("features", {}).items())
            return FeaturesDict({key: feature_from(n, folder, (*path, key)) for key, n in parts})
        case {"sequence": content}:
            (length,) = as_shape("length", int(content.get("length", 0)))
            sequence = Steps if node.get("pythonClassName", "").endswith(".Dataset") else Sequence
            return sequence(feature_from(content["feature"], folder, path), length)
        case {"translation": {"variableLanguagesPerExample": True}}:
            return Sequence(FeaturesDict({"language": _TEXT, "translation": _TEXT}))
        case {"translation": {"languages": languages}}:
            return FeaturesDict(dict.fromkeys(sorted(languages), _TEXT))
        case {"text": _}:
            return _TEXT
        case {"classLabel": label}:
            return ClassLabel((), np.dtype(np.int64), **_classes(label, folder, path))
        case {"image": {"label": label} as content}:
            return LabeledImage(*_spec(content), "image", **_classes(label, folder, path))
        case {"image": content}:
            return Image(*_spec(content), "image")
        case {"video": content}:
            shape, dtype = _spec(content)
            return Sequence(Image(shape[1:], dtype, "image"), shape[0])
        case {"audio": content} if not content.get("lazyDecode"):
            rate = int(content.get("sampleRate", 0)) or None
            return Audio(*_spec(content), _encoding(content), sample_rate=rate)
        case {"tensor": content} | {"boundingBox": content}:
            return Tensor(*_spec(content), _encoding(content), content.get("optional", False))
        case {"type": _, "content": _}:
            raise DataError(f"{folder} is from an old TFDS; prepare it again with a current one")
    kind = "Audio with lazy_decode" if "audio" in node else node.get("pythonClassName")
    raise DataError(
        f"{folder}: headrace cannot decode the feature {'/'.join(path)!r}, which is {kind}; read "
        "the records with TFRecordDataset and hr.io.parse_example"
    )


def _spec(content: dict[str, Any]) -> tuple[Shape, DType]:
    sizes = [int(size) for size in content.get("shape", {}).get("dimensions", [])]
    name = content["dtype"]
    is_string = name in ("string", "object", "str")
    return as_shape("shape", sizes), bytes if is_string else as_dtype("dtype", name)


def _encoding(content: dict[str, Any]) -> str:
    if (name := content.get("encoding", "none").lower() or "none") not in ("none", "bytes", "zlib"):
        raise ValueError(f"the encoding {name!r} is unknown")
    return str(name)


def _classes(label: dict[str, Any], folder: str, path: tuple[str, ...]) -> dict[str, Any]:
    file = child(folder, "-".join(key.replace("/", ".") for key in path) + ".labels.txt")
    count = int(label.get("numClasses", 0))
    try:
        names = list(filter(None, map(str.strip, read_text(file).split("\n"))))
    except FileNotFoundError:
        return {"num_classes": count, "_names": None}
    if count not in (0, len(names)):
        raise DataError(f"{file} has {len(names)} names, but features.json has {count} classes")
    return {"num_classes": len(names), "_names": names}
