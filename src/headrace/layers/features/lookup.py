"""StringLookup and IntegerLookup."""

from abc import abstractmethod
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, object_array
from headrace._core.storage.encoding import encoding_name
from headrace.feature_column import hashing
from headrace.feature_column.vocabulary import ALL, Documents
from headrace.layers.features import values
from headrace.layers.features.base import choice, salt_of
from headrace.layers.features.indexing import UNKNOWN, Indexing
from headrace.layers.features.values import Values


class TextTokens(Indexing):
    """A vocabulary of str."""

    encoding: str

    def _set_encoding(self, encoding: Any) -> None:
        self.encoding = encoding_name(checks.text("encoding", encoding)) or "utf-8"

    def _given_tokens(self, vocabulary: list[Any]) -> list[Any]:
        given = values.texts("vocabulary", object_array(vocabulary), self.encoding).flat
        return [self._token_of(hashing.as_bytes(token)) for token in given]

    def _token_of(self, word: bytes) -> str:
        return word.decode("utf-8", "surrogateescape")

    def _sort_key(self, word: bytes) -> bytes:
        return word


class _Lookup(Indexing):
    def __init__(self, invert: Any, salt: Any, **arguments: Any) -> None:
        self.invert, self.salt = checks.flag("invert", invert), salt_of(salt)
        super().__init__(**arguments)
        if self.invert and (self.output_mode != "int" or self.oov_token is None):
            raise ValueError("invert=True needs output_mode='int' and an oov_token")

    @abstractmethod
    def _values(self, argument: str, value: Any) -> Values: ...

    def _oov_buckets(self, unknown: Array) -> Array:
        return hashing.buckets(unknown, self.num_oov_indices, self.salt)

    def _documents(self, data: Any, *, is_whole: bool) -> Documents:
        return values.documents(self._values("data", data), is_whole)

    def _use(self, tokens: list[Any], idf_weights: Array | None) -> None:
        super()._use(tokens, idf_weights)
        if self.invert:
            known = [*self.get_vocabulary(), self.oov_token]
            self._inverse = np.array(known, object if isinstance(self.oov_token, str) else None)

    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn the vocabulary from an array, or from up to `steps` elements of a Dataset.

        Frequent tokens come first. Of a tuple, such as `(features, labels)`, the first part counts.
        """
        self._adapt(data, steps)

    def __call__(self, inputs: Any) -> Any:
        """Look up a scalar, an array, a `Ragged` or a `Sparse`."""
        if self.invert:
            self._require_vocabulary()
            given = values.integers("with invert=True, inputs", inputs)
            known = (given.flat >= 0) & (given.flat < self.vocabulary_size())
            return given.holding(self._inverse[np.where(known, given.flat, -1)]).shaped()
        given = self._values("inputs", inputs)
        ids = self._ids_of(Documents.of_any_size(given.flat), ALL)[0]
        if self.num_oov_indices != 1 and (unknown := ids == UNKNOWN).any():
            if not self.num_oov_indices:
                raise ValueError(
                    f"inputs holds {checks.brief(given.flat[unknown].tolist()[0])}, which is not "
                    "in the vocabulary; add it, or pass num_oov_indices=1"
                )
            ids[unknown] = self._first_oov + self._oov_buckets(given.flat[unknown])
        return self._encoded(given.holding(ids))


class StringLookup(_Lookup, TextTokens):
    """Gives each str or bytes the id that Keras gives it.

    Args:
        max_tokens: The most ids, the special ones included.
        num_oov_indices: Ids for values outside the vocabulary, among which a hash chooses. With 0,
            such a value is an error.
        mask_token: Gets the id 0, and is left out of encoded outputs.
        oov_token: What the ids of unknown values are called.
        vocabulary: See `set_vocabulary`. Without one, call `adapt`.
        idf_weights: See `set_vocabulary`.
        invert: Whether to give the token of each id instead.
        output_mode: "int", "tf_idf", or one of `CategoryEncoding`'s. "tf_idf" gives float32, and
            the others int64.
        pad_to_max_tokens: Whether an encoded output is `max_tokens` wide, whatever the vocabulary.
        sparse: Whether an encoded output is a `Sparse`.
        encoding: Of inputs that are bytes.
        salt: As in `Hashing`, for unknown values.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str | None = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        salt: int | tuple[int, int] | None = None,
    ) -> None:
        self._set_encoding(encoding)
        super().__init__(
            invert,
            salt,
            max_tokens=max_tokens,
            num_oov_indices=num_oov_indices,
            mask_token=None if mask_token is None else checks.text("mask_token", mask_token),
            oov_token=None if oov_token is None else checks.text("oov_token", oov_token),
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            sparse=sparse,
            name=name,
        )

    def _values(self, argument: str, value: Any) -> Values:
        return values.texts(argument, value, self.encoding)


class IntegerLookup(_Lookup):
    """Gives each integer the id that Keras gives it. Other arguments are as in `StringLookup`.

    Args:
        vocabulary_dtype: Only "int64".
        oov_method: How an unknown value picks its id: "floormod", by its remainder, or "farmhash".
        salt: As in `Hashing`. It needs "farmhash".
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int | None = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: int | tuple[int, int] | None = None,
        name: str | None = None,
    ) -> None:
        self.vocabulary_dtype = choice("vocabulary_dtype", vocabulary_dtype, ["int64"])
        self.oov_method = choice("oov_method", oov_method, ["floormod", "farmhash"])
        if salt is not None and oov_method != "farmhash":
            raise ValueError("salt needs oov_method='farmhash'")
        super().__init__(
            invert,
            salt,
            max_tokens=max_tokens,
            num_oov_indices=num_oov_indices,
            mask_token=None if mask_token is None else checks.int64("mask_token", mask_token),
            oov_token=None if oov_token is None else checks.int64("oov_token", oov_token),
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            sparse=sparse,
            name=name,
        )

    def _values(self, argument: str, value: Any) -> Values:
        return values.integers(argument, value)

    def _oov_buckets(self, unknown: Array) -> Array:
        if self.oov_method == "farmhash":
            return super()._oov_buckets(unknown)
        return unknown % self.num_oov_indices

    def _given_tokens(self, vocabulary: list[Any]) -> list[Any]:
        return [checks.int64("vocabulary", token) for token in vocabulary]

    def _token_of(self, word: bytes) -> int:
        return int(word)

    _sort_key = _token_of
