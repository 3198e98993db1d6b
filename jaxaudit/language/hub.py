"""A pretrained decoder and its tokenizer, from the Hugging Face hub or a folder."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit.errors import InputError, first_line, local_path
from jaxaudit.language.architecture import Architecture

DEFAULT_MODEL = "openai-community/gpt2"
_CONFIG, _TOKENIZER = "config.json", "tokenizer.json"
_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PARTS = "model-*-of-*.safetensors"
_EMBEDDINGS, _HEAD = {"gpt2": "wte.weight", "llama": "embed_tokens.weight"}, "lm_head.weight"


@dataclass(frozen=True)
class Pretrained:
    """A language model's architecture, weights and tokenizer, as `load_pretrained` returns them.

    Attributes:
        sizes: the architecture.
        weights: arrays by name, or None for a model that starts from scratch.
        tokenizer: a `Tokenizer` of the tokenizers library.
        start_token: goes before each text, so that its first token is predicted too.
    """

    sizes: Architecture
    weights: dict[str, np.ndarray] | None
    tokenizer: Any
    start_token: int


def load_pretrained(name: str | os.PathLike[str] = DEFAULT_MODEL) -> Pretrained:
    """Loads a GPT-2 or Llama model and its tokenizer.

    It reads only config.json, tokenizer.json and safetensors files, none of which can run code.

    Args:
        name: a folder, or a name on the Hugging Face hub. That may end in @ and a branch, tag or
            commit.

    Returns:
        A `Pretrained`, to give to `language_model`.
    """
    import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    with loading(name):
        # The configuration first, so that nothing large is fetched for a model that is refused.
        config = read_config(name)
        sizes = Architecture.from_config(config)
        folder = _fetch(name, [_TOKENIZER, _WHOLE, _INDEX, _PARTS])
        tokenizer = Tokenizer.from_str((folder / _TOKENIZER).read_text("utf-8"))
        weights = {
            key.removeprefix("transformer.").removeprefix("model."): array
            for path in _weight_files(folder)
            for key, array in load_file(path).items()
            # Old checkpoints hold their attention masks.
            if not key.endswith((".attn.bias", ".attn.masked_bias"))
        }
        start = int(
            config["eos_token_id"] if config.get("bos_token_id") is None else config["bos_token_id"]
        )
    if not weights:
        raise InputError(
            f"the model {str(name)!r} has no {_WHOLE}; save its weights in that format"
        )
    if max(start, tokenizer.get_vocab_size() - 1) >= sizes.vocabulary:
        raise InputError(
            f"the model {str(name)!r} has more tokens than embeddings; give its own tokenizer"
        )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None  # Or each process would tokenise a text in its own way.
    return Pretrained(*_with_ties_settled(sizes, weights), tokenizer, start)


def read_config(name: str | os.PathLike[str]) -> dict[str, Any]:
    return json.loads((_fetch(name, [_CONFIG]) / _CONFIG).read_bytes())


@contextlib.contextmanager
def loading(name: str | os.PathLike[str]) -> Iterator[None]:
    """Turns any failure to load the model `name` into one line."""
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The hub, safetensors and tokenizers each have their own.
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(
                f"the model {str(name)!r} is gated; accept its licence on the Hugging Face hub, "
                "and set HF_TOKEN to a token of that account"
            ) from error
        raise InputError(
            f"cannot load the model {str(name)!r} ({first_line(error)[:200]}); give a name on the "
            f"Hugging Face hub, or a folder with {_CONFIG}, {_TOKENIZER} and safetensors weights"
        ) from error


def _weight_files(folder: Path) -> list[Path]:
    """Returns the files that transformers would read. A folder may also hold other saves."""
    if (folder / _WHOLE).exists():
        return [folder / _WHOLE]
    parts = sorted(folder.glob(_PARTS))
    if not (folder / _INDEX).exists():
        return parts
    listed = set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values())
    return [path for path in parts if path.name in listed]


def _with_ties_settled(
    sizes: Architecture, weights: dict[str, np.ndarray]
) -> tuple[Architecture, dict[str, np.ndarray]]:
    """As in transformers, a tied matrix may have either name, and two that differ are not tied."""
    if not sizes.tied or _HEAD not in weights:
        return sizes, weights
    embedding, rest = _EMBEDDINGS[sizes.family], {k: v for k, v in weights.items() if k != _HEAD}
    if embedding in weights and not np.array_equal(weights[embedding], weights[_HEAD]):
        return replace(sizes, tied=False), weights
    return sizes, {embedding: weights[_HEAD]} | rest


def _fetch(name: str | os.PathLike[str], patterns: list[str]) -> Path:
    if (folder := local_path(name)).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    repository, _, revision = str(name).partition("@")
    return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
