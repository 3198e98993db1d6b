"""A pretrained decoder and its tokenizer, from the Hugging Face hub or a folder."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxaudit.errors import InputError, first_line
from jaxaudit.language.architecture import Architecture

DEFAULT_MODEL = "openai-community/gpt2"
_CONFIG, _TOKENIZER, _WEIGHTS = "config.json", "tokenizer.json", "model*.safetensors"


@dataclass(frozen=True)
class Pretrained:
    sizes: Architecture
    weights: dict[str, np.ndarray] | None  # None for a model that starts from scratch.
    tokenizer: Any  # Of the tokenizers library.
    start_token: int  # Goes before each text, so that its first token is predicted too.


def load_pretrained(name: str | os.PathLike[str] = DEFAULT_MODEL) -> Pretrained:
    """Reads config.json, tokenizer.json and safetensors alone, none of which can run code."""
    import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    try:
        # The configuration first, so that nothing large is fetched for a model that is refused.
        config = json.loads((_fetch(name, [_CONFIG]) / _CONFIG).read_bytes())
        sizes, folder = Architecture.from_config(config), _fetch(name, [_TOKENIZER, _WEIGHTS])
        tokenizer = Tokenizer.from_str((folder / _TOKENIZER).read_text("utf-8"))
        weights = {
            key.removeprefix("transformer.").removeprefix("model."): array
            for path in sorted(folder.glob(_WEIGHTS))
            for key, array in load_file(path).items()
            # Old checkpoints hold their attention masks.
            if not key.endswith((".attn.bias", ".attn.masked_bias"))
        }
        start = int(
            config["eos_token_id"] if config.get("bos_token_id") is None else config["bos_token_id"]
        )
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The hub, safetensors and tokenizers each have their own.
        raise InputError(
            f"cannot load the model {str(name)!r} ({first_line(error)[:200]}); give a name on the "
            f"Hugging Face hub, or a folder with {_CONFIG}, {_TOKENIZER} and safetensors weights"
        ) from error
    if not weights:
        raise InputError(
            f"the model {str(name)!r} has no {_WEIGHTS}; save its weights in that format"
        )
    if max(start, tokenizer.get_vocab_size() - 1) >= sizes.vocabulary:
        raise InputError(
            f"the model {str(name)!r} has more tokens than embeddings; give its own tokenizer"
        )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return Pretrained(sizes, weights, tokenizer, start)


def _fetch(name: str | os.PathLike[str], patterns: list[str]) -> Path:
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(str(name), allow_patterns=patterns))
