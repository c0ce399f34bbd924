"""A vocabulary with Keras's ids: first the mask, then the unknown values, then the tokens."""

import collections
import os
from abc import ABC, abstractmethod
from collections.abc import KeysView, ValuesView
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, Indices
from headrace._core.data.sparse import Sparse
from headrace._core.storage.encoding import unicode_encoding
from headrace.feature_column.hashing import as_bytes
from headrace.feature_column.vocabulary import Documents, Vocabulary
from headrace.io.files import read_file
from headrace.layers.features import encoding
from headrace.layers.features.base import Layer, batches, is_stream
from headrace.layers.features.values import Values, numbers

UNKNOWN = -2  # The id of a value outside the vocabulary, unless there is just one for all such.
_NOTHING = -1
_MOST_OOV_INDICES = 10**7


class Indexing(Layer, ABC):
    """What the lookup layers and TextVectorization share."""

    def __init__(
        self,
        *,
        max_tokens: Any,
        num_oov_indices: Any,
        mask_token: Any,
        oov_token: Any,
        vocabulary: Any,
        idf_weights: Any,
        output_mode: Any,
        pad_to_max_tokens: Any,
        sparse: Any,
        name: Any,
    ) -> None:
        super().__init__(name)
        modes = (*encoding.MODES, "tf_idf")
        self.output_mode, self.sparse = encoding.output_of(output_mode, sparse, modes)
        self.mask_token, self.oov_token = mask_token, oov_token
        self.num_oov_indices = checks.integer(
            "num_oov_indices", num_oov_indices, 0, _MOST_OOV_INDICES
        )
        self._first_oov = int(mask_token is not None and self.output_mode == "int")
        self._first_token = self._first_oov + self.num_oov_indices
        if max_tokens is not None:
            least = max(2, self._first_token + 1)
            max_tokens = checks.integer("max_tokens", max_tokens, least, encoding.MOST_COLUMNS)
        self.max_tokens: int | None = max_tokens
        self.pad_to_max_tokens = checks.flag("pad_to_max_tokens", pad_to_max_tokens)
        if self.pad_to_max_tokens and max_tokens is None:
            raise ValueError("pad_to_max_tokens=True needs max_tokens")
        self._tokens: list[Any] | None = None
        self.idf_weights: Array | None = None  # One for each id.
        if vocabulary is not None:
            self.set_vocabulary(vocabulary, idf_weights)
        elif idf_weights is not None:
            raise ValueError("idf_weights needs a vocabulary")

    @abstractmethod
    def _given_tokens(self, vocabulary: list[Any]) -> list[Any]:
        """Each as a str or an int."""

    @abstractmethod
    def _token_of(self, word: bytes) -> Any: ...

    @abstractmethod
    def _sort_key(self, word: bytes) -> Any:
        """Among tokens that are equally frequent, the greater comes first."""

    @abstractmethod
    def _documents(self, data: Any, *, is_whole: bool) -> Documents:
        """`is_whole` is False for one element of a stream, where a vector is one document."""

    @property
    def vocabulary(self) -> list[Any] | None:
        return None if self._tokens is None else self.get_vocabulary()

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """The token of each id. Those of the mask and of unknown values come first, if wanted."""
        wanted = checks.flag("include_special_tokens", include_special_tokens)
        return (self._special_tokens() if wanted else []) + (self._tokens or [])

    def vocabulary_size(self) -> int:
        """The number of ids."""
        return self._first_token + len(self._tokens or ())

    def _special_tokens(self) -> list[Any]:
        return [self.mask_token] * self._first_oov + [self.oov_token] * self.num_oov_indices

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Use these tokens, in place of those that `adapt` would find.

        Args:
            vocabulary: A list, which may begin with the special tokens, as `get_vocabulary` gives
                it. Or the path of a UTF-8 file with a token on each line. Blank lines at its end
                are no tokens.
            idf_weights: For "tf_idf", a weight for each item of `vocabulary`.
        """
        is_file = isinstance(vocabulary, str | os.PathLike)
        given = self._lines(vocabulary) if is_file else _items(vocabulary)
        special = self._special_tokens()
        # In a file, Keras takes the mark of unknown values for a token like any other.
        may_be_special = not is_file or self._first_oov
        head = [self._token_of(t) if isinstance(t, bytes) else t for t in given[: len(special)]]
        is_plain = all(isinstance(token, str | int | np.integer | None) for token in head)
        has_special = may_be_special and is_plain and head == special
        tokens = self._given_tokens(given[len(special) :] if has_special else given)
        if not given:
            raise ValueError("vocabulary is empty")
        if self.mask_token in tokens:
            raise ValueError(
                f"vocabulary holds the mask_token {self.mask_token!r}; leave the special tokens "
                f"out, or begin with all of them: {checks.brief(special)}"
            )
        if repeated := [token for token, n in collections.Counter(tokens).items() if n > 1]:
            raise ValueError(f"vocabulary holds {checks.brief(repeated)} more than once")
        if self.max_tokens and (size := len(special) + len(tokens)) > self.max_tokens:
            raise ValueError(
                f"vocabulary has {size} tokens with the special ones, over max_tokens="
                f"{self.max_tokens}"
            )
        if (idf_weights is None) == (self.output_mode == "tf_idf"):
            raise ValueError("a vocabulary has idf_weights if and only if output_mode is 'tf_idf'")
        if idf_weights is not None:
            weights = numbers("idf_weights", idf_weights)
            if weights.form.shape != (len(given),):
                raise ValueError(
                    f"idf_weights must have {len(given)} numbers, as vocabulary has; got the shape "
                    f"{weights.form.shape}"
                )
            idf_weights = weights.flat
        self._use(tokens, idf_weights)

    def _lines(self, path: Any) -> list[Any]:
        name = checks.path("vocabulary", path)
        try:
            data = read_file(name)
            text = data.decode(unicode_encoding(name, data)).removeprefix("\ufeff")
            return list(map(self._token_of, text.encode().rstrip(b"\r\n").splitlines()))
        except ValueError as error:
            raise ValueError(
                f"vocabulary {name!r} must be UTF-8 text with a token on each line: {error}"
            ) from None

    def _use(self, tokens: list[Any], idf_weights: Array | None) -> None:
        masks = [] if self.mask_token is None else [self.mask_token]
        self._table = Vocabulary(tokens + masks)
        self._ids = np.concatenate(  # By the table's numbers, among which -1 is "unknown".
            [
                np.arange(len(tokens)) + self._first_token,
                np.full(len(masks), 0 if self._first_oov else _NOTHING),
                [self._first_oov if self.num_oov_indices == 1 else UNKNOWN],
            ]
        )
        self._tokens = tokens
        if idf_weights is not None:  # Unknown values get the mean weight, unless they have one.
            missing = self.vocabulary_size() - len(idf_weights)
            mean = np.full(missing, idf_weights.mean() if len(idf_weights) else 0)
            self.idf_weights = np.append(mean, idf_weights).astype(np.float32)

    def _adapt(self, data: Any, steps: Any) -> None:
        seen, documents = Vocabulary(), 0
        counts = np.zeros((2, 0), np.int64)  # Of each word: its uses, and the documents with one.
        with batches(data, steps) as stream:
            for batch in stream:
                found, offsets = seen.add(self._documents(batch, is_whole=not is_stream(data)))
                if len(seen) > counts.shape[1]:
                    counts = np.pad(counts, [(0, 0), (0, len(seen))])
                np.add.at(counts[0], found, 1)
                if self.output_mode == "tf_idf":
                    owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
                    np.add.at(counts[1], np.unique(owners * len(seen) + found) % len(seen), 1)
                    documents += len(offsets) - 1
        words = seen.words()
        if not words:
            raise ValueError("data holds no token")
        chosen = self._most_frequent(words, counts[0].tolist())
        weights = np.log(1 + documents / (1 + counts[1, chosen])) if documents else None
        self._use([self._token_of(words[number]) for number in chosen], weights)

    def _most_frequent(self, words: list[bytes], counts: list[int]) -> list[int]:
        special = {as_bytes(t) for t in (self.mask_token, self.oov_token) if t is not None}
        order = [number for number, word in enumerate(words) if word not in special]
        order.sort(key=list(map(self._sort_key, words)).__getitem__, reverse=True)
        order.sort(key=counts.__getitem__, reverse=True)
        return order[: self.max_tokens and self.max_tokens - self._first_token]

    def _require_vocabulary(self) -> None:
        if self._tokens is None:
            raise ValueError(
                f"the {type(self).__name__} has no vocabulary; pass one, or call adapt"
            )

    def _ids_of(self, documents: Documents, most: int) -> tuple[Indices, Indices]:
        """The ids of the first `most` tokens of each document, and their offsets."""
        self._require_vocabulary()
        found, offsets = self._table.find_tokens(documents, most)
        return self._ids.take(found), offsets

    def _encoded(self, ids: Values) -> Any:
        depth = (self.pad_to_max_tokens and self.max_tokens) or self.vocabulary_size()
        if self.idf_weights is None:
            return encoding.encoded(ids, self.output_mode, depth, np.int64, self.sparse)
        counts = encoding.encoded(ids, "count", depth, np.float32, self.sparse)
        if isinstance(counts, Sparse):
            counts.values *= self.idf_weights[counts.indices[:, -1]]
        else:
            counts[..., : len(self.idf_weights)] *= self.idf_weights
        return counts


def _items(vocabulary: Any) -> list[Any]:
    if hasattr(vocabulary, "__array__"):
        vocabulary = np.asarray(vocabulary).tolist()
    elif isinstance(vocabulary, set | frozenset):
        raise TypeError("vocabulary is a set, whose order changes from run to run; sort it")
    elif isinstance(vocabulary, KeysView | ValuesView):
        vocabulary = list(vocabulary)
    return checks.sequence("vocabulary", vocabulary)
