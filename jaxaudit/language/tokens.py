"""Texts to rows of tokens."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxaudit.data import Examples

PADDING = -1  # As a target.
_START = "<|start|>"
_LONGEST_TOKEN = 32  # In characters. A text is cut to about what could fit, and then tokenised.
_AT_ONCE = 1024


class Encoded(NamedTuple):
    examples: Examples  # Tokens [texts, length], and the next ones.
    texts: list[str]  # What is left of each.
    cut: int  # How many were too long.


def train_tokenizer(texts: Iterable[str], vocabulary: int) -> tuple[Any, int]:
    """Byte-level BPE, for a model that starts from scratch, and its start token."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[_START],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer, tokenizer.get_vocab()[_START]


def encode(
    tokenizer: Any, start: int, texts: Sequence[str], focuses: Sequence[int], length: int
) -> Encoded:
    """A text of over `length` tokens is cut to that many, around its character at `focuses`."""
    y, kept, cut = np.full((len(texts), length), PADDING, np.int32), [], 0
    reach = _LONGEST_TOKEN * length
    for first in range(0, len(texts), _AT_ONCE):
        rows = range(first, min(first + _AT_ONCE, len(texts)))
        near = [texts[row][max(0, focuses[row] - reach) : focuses[row] + reach] for row in rows]
        encodings = tokenizer.encode_batch(near, add_special_tokens=False)
        for row, text, encoding in zip(rows, near, encodings, strict=True):
            ids, spans = encoding.ids, encoding.offsets
            if len(ids) > length:
                centre = sum(end <= min(focuses[row], reach) for _, end in spans)
                begin = min(max(0, centre - length // 2), len(ids) - length)
                ids, text = (
                    ids[begin : begin + length],
                    text[spans[begin][0] : spans[begin + length - 1][1]],
                )
                cut += 1
            y[row, : len(ids)] = ids
            kept.append(text)
    x = np.hstack([np.full((len(y), 1), start, np.int32), np.maximum(y[:, :-1], 0)])
    return Encoded(Examples(x, y), kept, cut)
