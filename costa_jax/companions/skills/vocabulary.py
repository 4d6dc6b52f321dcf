"""Finding tokens in strings of symbols, and pruning them to skills."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from costa_jax.companions.skills.config import ExtractConfig
from costa_jax.companions.skills.merging import GAP, Token, merge_tokens
from costa_jax.errors import InputError, require_extra

# Symbols are spelt with ideographs, so that none can be taken for WordPiece's `##`.
_FIRST_LETTER = 0x4E00


def find_skills(symbols: np.ndarray, config: ExtractConfig) -> list[Token]:
    if config.tokenizer == "bpe":
        tokens: Iterable[Token] = itertools.islice(merge_tokens(symbols), config.max_tokens)
    else:
        tokens = _library_tokens(symbols, config)
    return prune(tokens, config.length, config.vocab_size) if config.prune else list(tokens)


def prune(tokens: Iterable[Token], length: int, count: int) -> list[Token]:
    """The first tokens of that length, and then ever shorter ones. It reads no more than needed."""
    full: list[Token] = []
    shorter: list[Token] = []
    for token in tokens:
        if 1 < len(token) <= length:
            (full if len(token) == length else shorter).append(token)
        if len(full) == count:
            break
    skills = full + sorted(shorter, key=len, reverse=True)
    if len(skills) < count:
        raise InputError(
            f"the data gives only {len(skills)} tokens of 2 to {length} steps, too few for "
            f"{count} skills; give more data, raise --max-tokens or lower --vocab-size"
        )
    return skills[:count]


def _library_tokens(symbols: np.ndarray, config: ExtractConfig) -> list[Token]:
    """WordPiece's tokens in order of creation, or Unigram's from the likeliest down."""
    require_extra("tokenizers", f"the {config.tokenizer} tokenizer")
    from tokenizers import Tokenizer, models, trainers

    strings = "".join(" " if x == GAP else chr(_FIRST_LETTER + x) for x in symbols.tolist()).split()
    letters = len(np.unique(symbols[symbols != GAP]))
    if config.max_tokens <= letters:
        raise InputError(f"max_tokens must exceed the {letters} single symbols")
    trainer: trainers.Trainer
    sizes: dict[str, Any] = {"vocab_size": config.max_tokens, "show_progress": False}
    if config.tokenizer == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece())
        trainer = trainers.WordPieceTrainer(**sizes)
    else:
        tokenizer = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(max_piece_length=config.length, **sizes)
    tokenizer.train_from_iterator(strings, trainer)
    vocabulary = tokenizer.get_vocab()
    words = dict.fromkeys(
        x.removeprefix("##") for x in sorted(vocabulary, key=vocabulary.__getitem__)
    )
    return [tuple(ord(letter) - _FIRST_LETTER for letter in word) for word in words]
