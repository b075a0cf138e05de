# SPDX-License-Identifier: MIT
"""What the Python tests share: small models with random weights, and child interpreters."""

import subprocess
import sys
import textwrap
from collections.abc import Callable
from typing import Any

import pytest
import torch

import vmem

MIB = 1 << 20
VOCABULARY = 128
Opener = Callable[..., vmem.Pager]


def run_python(source: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)


def small_model(kind: str = "llama", dtype: torch.dtype = torch.float32, **changes: Any) -> Any:
    """The same arguments give the same weights, which are large enough for context to matter."""
    import transformers

    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "initializer_range": 0.3,
        "pad_token_id": 0,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    config = transformers.AutoConfig.for_model(kind, **shape | changes)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def prompts(rows: int, tokens: int, seed: int = 1) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(1, VOCABULARY, (rows, tokens), generator=generator)
    return ids.to(vmem.current().torch_device)


def generate(model: Any, ids: torch.Tensor, cache: Any = None, **options: Any) -> Any:
    torch.manual_seed(2)
    options = {"max_new_tokens": 6, "attention_mask": (ids != 0).long()} | options
    return model.generate(
        ids, past_key_values=cache, return_dict_in_generate=True, output_logits=True, **options
    )


def assert_same_output(ours: Any, theirs: Any) -> None:
    assert ours.sequences.tolist() == theirs.sequences.tolist()
    torch.testing.assert_close(ours.logits, theirs.logits, rtol=1e-4, atol=1e-4)


def train(model: Any, optimizer: Any, saving: Any, ids: Any = None, steps: int = 5) -> list[float]:
    losses, ids = [], prompts(2, 24) if ids is None else ids
    for _ in range(steps):
        for row in ids.split(1):  # Later rows add to the gradients.
            with saving():
                loss = model.train()(row, labels=row, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=False)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def assert_same_losses(ours: list[float], theirs: list[float]) -> None:
    # A GPU's atomics differ from run to run.
    assert ours == (theirs if vmem.current().simulated else pytest.approx(theirs, rel=1e-4))
    assert theirs[-1] < theirs[0]
