# SPDX-License-Identifier: MIT
"""Measures what each KV format costs a real model, through vmem's append and attention kernels.

The text's start is a prompt, which attends exactly, as a prefill does. Each later token is then
appended and attends from the cache, in every layer, and the model's guess of the next is scored.
alice.txt is the opening of Lewis Carroll's Alice's Adventures in Wonderland (1865, public domain).
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import kl_div, nll_loss, scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

import vmem

FIRST_TOKENS = 4  # that a window keeps
LONG = 1 << 20  # Tokens, enough for whole pages to be a rounding error.


def new_cache(
    config: Any, name: Any, layers: int, tokens: int, window: int = 0, block: int = 0
) -> vmem.kv.Cache:
    return vmem.kv.Cache(
        dtype=torch.float16,
        format=name,
        layers=layers,
        kv_heads=config.num_key_value_heads,
        head_dim=config.head_dim,
        max_sequences=1,
        max_tokens=tokens,
        window_tokens=window,
        first_tokens=FIRST_TOKENS if window else 0,
        summary_tokens=block,
    )


def attend(
    module: Any,
    *states: torch.Tensor,
    scaling: float,
    kv_format: str,
    prompt: int,
    window: int,
    block: int,
    top_blocks: int,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """A layer takes the whole text before the next one starts, which gives the same results."""
    out = scaled_dot_product_attention(*states[:3], is_causal=True, scale=scaling, enable_gqa=True)
    out = out.transpose(1, 2).contiguous()
    q, k, v = (each[0].transpose(0, 1).half() for each in states[:3])
    with new_cache(module.config, kv_format, 1, len(q), window, block) as cache:
        rows = [cache.add()]
        cache.append(0, rows, [prompt], k[:prompt], v[:prompt])
        for at in range(prompt, len(q)):
            cache.append(0, rows, [1], k[at : at + 1], v[at : at + 1])
            query = q[at : at + 1]
            out[0, at] = cache.attend(0, rows, query, scale=scaling, top_blocks=top_blocks)[0]
    return out, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("alice.txt"))
    parser.add_argument("--scored", type=int, default=100, help="tokens at the text's end")
    parser.add_argument("--formats", nargs="+", choices=vmem.kv.FORMATS, default=vmem.kv.FORMATS)
    parser.add_argument("--window", type=int, default=0, help="attend to so many latest tokens")
    parser.add_argument("--block", type=int, default=0, help="tokens in a block of sparse decode")
    parser.add_argument("--top-blocks", type=int, default=0, help="attend to so many blocks")
    options = parser.parse_args()

    device = vmem.current().torch_device
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    ids = tokenizer(options.text.read_text(), return_tensors="pt").input_ids.to(device)
    prompt = ids.shape[1] - 1 - options.scored
    if options.scored < 1 or prompt < 1:
        parser.error(f"--scored must be from 1 to {ids.shape[1] - 2} for this text")

    def guesses(**extra: Any) -> torch.Tensor:
        with torch.no_grad():
            return model(ids[:, :-1], use_cache=False, **extra).logits[0, prompt:].log_softmax(-1)

    def perplexity(logs: torch.Tensor) -> float:
        return float(nll_loss(logs, ids[0, prompt + 1 :]).exp())

    exact = guesses()
    print(f"{prompt} tokens of prompt, {options.scored} scored; float32: {perplexity(exact):.3f}")
    print("format  bytes/token  perplexity   change  KL (nats)  same top token")
    AttentionInterface.register("vmem", attend)
    model.set_attn_implementation("vmem")
    for name in options.formats:
        layers = model.config.num_hidden_layers
        with new_cache(model.config, name, layers, LONG, block=options.block) as cache:
            size = cache.cost(LONG).stored_bytes / LONG
        logs = guesses(
            kv_format=name,
            prompt=prompt,
            window=options.window,
            block=options.block,
            top_blocks=options.top_blocks,
        )
        print(
            f"{name:6} {size:12.0f} {perplexity(logs):11.3f}",
            f"{perplexity(logs) / perplexity(exact) - 1:+8.2%}",
            f"{kl_div(logs, exact, log_target=True, reduction='batchmean'):10.6f}",
            f"{(logs.argmax(-1) == exact.argmax(-1)).float().mean():15.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
