"""TextVectorization."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._core.data import checks
from headrace._core.data.elements import Array, Indices, object_array
from headrace._core.data.machine import check_fits
from headrace._core.data.ragged import Ragged
from headrace._core.data.spans import offsets_of
from headrace.feature_column.vocabulary import ALL, Documents, Rules, Split, Vocabulary
from headrace.layers.features import values
from headrace.layers.features.base import choice
from headrace.layers.features.lookup import TextTokens
from headrace.layers.features.values import Values

_STANDARDS = {  # Whether to lower the case, and whether to strip punctuation.
    "lower_and_strip_punctuation": (True, True),
    "lower": (True, False),
    "strip_punctuation": (False, True),
    None: (False, False),
}
_SPLITS = {"whitespace": Split.WHITESPACE, "character": Split.CHARACTER, None: Split.NONE}
_WIDEST_NGRAM = 64


class TextVectorization(TextTokens):
    """Standardizes and splits text, and gives each token the id that Keras gives it.

    0 is padding, and 1 stands for every token outside the vocabulary.

    Args:
        max_tokens: The most ids, the special ones included.
        standardize: "lower_and_strip_punctuation", "lower", "strip_punctuation" or None. As in
            Keras, these change only ASCII. Or a function from a vector of texts to as many texts;
            it gets NumPy strings, for `np.strings`.
        split: "whitespace", "character", or None if the inputs are tokens already. Or a function
            from a vector of texts to a list of tokens for each.
        ngrams: The widths of the runs of tokens to look up. An integer means all up to it.
        output_mode: As in `StringLookup`.
        output_sequence_length: Rows of ids are cut or padded to this; by default to the longest.
        pad_to_max_tokens: Whether an encoded output is `max_tokens` wide, whatever the vocabulary.
        vocabulary: See `set_vocabulary`. Without one, call `adapt`.
        idf_weights: See `set_vocabulary`.
        sparse: Whether an encoded output is a `Sparse`.
        ragged: Whether a batch of ids is a `Ragged`, without padding.
        encoding: Of inputs that are bytes.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[[Any], Any] | None = "lower_and_strip_punctuation",
        split: str | Callable[[Any], Any] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
    ) -> None:
        self._set_encoding(encoding)
        super().__init__(
            max_tokens=max_tokens,
            num_oov_indices=1,
            mask_token="",
            oov_token="[UNK]",
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            sparse=sparse,
            name=name,
        )
        self.standardize, self.split = standardize, split
        self.ngrams = _widths(ngrams)
        self._rules = Rules(
            *_STANDARDS[
                None if callable(standardize) else choice("standardize", standardize, _STANDARDS)
            ],
            _SPLITS[None if callable(split) else choice("split", split, _SPLITS)],
            self.ngrams or (1,),
        )
        self.ragged = checks.flag("ragged", ragged)
        length = output_sequence_length
        if length is not None:
            length = checks.integer("output_sequence_length", length, 1, 2**31 - 1)
        self.output_sequence_length = length
        if self.output_mode != "int" and (length or self.ragged):
            raise ValueError("output_sequence_length and ragged need output_mode='int'")

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learn the vocabulary from texts, or from up to `steps` elements of a Dataset.

        Frequent tokens come first. Of a tuple, such as `(texts, labels)`, the first part counts.
        `batch_size` has no effect.
        """
        if batch_size is not None:
            checks.size("batch_size", batch_size)
        self._adapt(data, steps)

    def __call__(self, inputs: Any) -> Any:
        """The ids or encoding of one text, or of each of a batch of shape (rows,) or (rows, 1)."""
        texts = values.texts("inputs", inputs, self.encoding)
        length = self.output_sequence_length
        ids, offsets = self._ids_of(self._tokenized("inputs", texts, False), length or ALL)
        is_one_row = texts.rank < (2 if self.split is None else 1)
        if self.output_mode == "int" and not self.ragged and length:
            ids = _padded(ids, offsets, length)
            return ids[0] if is_one_row else ids
        if is_one_row:
            is_scalar = self.split is None and not texts.rank and not self.ngrams
            return self._encoded(Values(ids, ids.reshape(()) if is_scalar else ids))
        is_even = self.split is None and isinstance(texts.form, np.ndarray)
        if is_even or (self.output_mode == "int" and not self.ragged):
            ids = _padded(ids, offsets, int(np.diff(offsets).max(initial=0)))
            return self._encoded(Values(ids.reshape(-1), ids))
        return self._encoded(Values(ids, Ragged._of(ids, offsets)))

    def _documents(self, data: Any, *, is_whole: bool) -> Documents:
        return self._tokenized("data", values.texts("data", data, self.encoding), is_whole)

    def _tokenized(self, argument: str, texts: Values, is_whole: bool) -> Documents:
        shape, rules = texts.form.shape, self._rules
        if len(shape) > 2 or (self.split is not None and shape[1:] not in ((), (1,))):
            raise ValueError(
                f"{argument} has the shape {shape}, but must be one text, or a vector with a text "
                "for each row; for rows of tokens, pass split=None"
            )
        flat = texts.flat
        if callable(self.standardize):
            flat = _standardized(self.standardize, _as_strings(argument, flat))
        if self.split is None:
            return values.documents(texts.holding(flat), is_whole)._replace(rules=rules)
        if not callable(self.split):
            return Documents(flat, np.arange(len(flat) + 1), rules)
        cleaned = _cleaned(flat, rules._replace(ngram_widths=(1,)))
        tokens, edges = _split(self.split, _as_strings(argument, cleaned))
        return Documents(tokens, edges, Rules(ngram_widths=rules.ngram_widths))


def _widths(ngrams: Any) -> tuple[int, ...] | None:
    if ngrams is None:
        return None
    if not isinstance(ngrams, list | tuple):
        return tuple(range(1, checks.integer("ngrams", ngrams, 1, _WIDEST_NGRAM) + 1))
    if not 0 < len(ngrams) <= _WIDEST_NGRAM:
        raise ValueError(f"ngrams must have 1 to {_WIDEST_NGRAM} widths, got {len(ngrams)}")
    return tuple(checks.integer("ngrams", width, 1, _WIDEST_NGRAM) for width in ngrams)


def _as_strings(argument: str, texts: Array) -> Array:
    return values.decoded(argument, texts, "utf-8").astype(np.dtypes.StringDType())


def _standardized(function: Callable[[Any], Any], texts: Array) -> Array:
    result = values.texts("the result of standardize", function(texts))
    if result.form.shape != texts.shape:
        raise ValueError(
            f"standardize must return a text for each of the {len(texts)} that it gets, got the "
            f"shape {result.form.shape}"
        )
    return result.flat


def _cleaned(texts: Array, rules: Rules) -> Array:
    """The texts as the kernel standardizes them, for a function that splits them."""
    distinct = Vocabulary()
    numbers, _ = distinct.add(Documents(texts, np.arange(len(texts) + 1), rules))
    return object_array(distinct.words())[numbers]


def _split(function: Callable[[Any], Any], texts: Array) -> tuple[Array, Indices]:
    result = function(texts)
    rows: list[Any] = list(result) if np.iterable(result) else [None]
    if len(rows) != len(texts) or any(
        isinstance(r, str | bytes) or not np.iterable(r) for r in rows
    ):
        raise ValueError(
            f"split must return a list of tokens for each of the {len(texts)} texts that it gets, "
            f"got {checks.brief(result)}"
        )
    rows = list(map(list, rows))
    tokens = object_array([token for row in rows for token in row])
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return values.texts("the result of split", tokens).flat, offsets_of(lengths)


def _padded(ids: Array, offsets: Indices, width: int) -> Array:
    lengths = offsets[1:] - offsets[:-1]
    what = f"padding {len(lengths)} rows to {width} ids"
    check_fits(17 * max(len(lengths), 1) * width, what, "lower output_sequence_length")
    padded = np.zeros((len(lengths), width), np.int64)
    padded[np.arange(width) < lengths[:, None]] = ids
    return padded
