#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Programs that know nothing of vmem. Each prints a digest, its step time and its memory as JSON."""

import hashlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

WIDTH, LAYERS, BATCH = 8192, 32, 1024  # 8 GiB of fp32 weights
WARM_STEPS, TIMED_STEPS = 8, 9


class Phase(NamedTuple):
    seconds: float
    touched: int  # bytes
    dirty: bool


class Workload(NamedTuple):
    step: Callable[[], Any]  # It gives its result as a NumPy array, and so waits for it.
    peak: Callable[[], int]  # bytes
    phases: Callable[[], list[Phase]] = list  # of the last step, if it has several


def row_sums(tensor: Any) -> Any:
    """Adds up the bits of each row, so that a wrong value anywhere shows in a small result."""
    import torch

    return tensor.detach().view(torch.int32).sum(1, dtype=torch.int32).cpu().numpy()


def training(model: Any, x: Any) -> Workload:
    import torch

    optimizer = torch.optim.AdamW(model.parameters())
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    weights = sum(parameter.nbytes for parameter in model.parameters())
    activations = 0

    def step() -> Any:
        nonlocal activations
        optimizer.zero_grad()
        before = torch.cuda.memory_allocated()
        marks[0].record()
        y = model(x)
        loss = (y - x).square().mean()
        activations = torch.cuda.memory_allocated() - before
        marks[1].record()
        loss.backward()
        marks[2].record()
        optimizer.step()
        marks[3].record()
        return row_sums(y)

    def phases() -> list[Phase]:
        forward, backward, update = (marks[i].elapsed_time(marks[i + 1]) / 1e3 for i in range(3))
        return [
            Phase(forward, weights + activations, False),
            Phase(backward, 2 * weights + activations, True),
            Phase(update, torch.cuda.max_memory_allocated(), True),
        ]

    return Workload(step, torch.cuda.max_memory_reserved, phases)


def torch_stack(mode: str) -> Workload:
    import torch

    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    layers = [
        part
        for _ in range(LAYERS // 2 if mode == "training" else LAYERS)
        for part in (torch.nn.Linear(WIDTH, WIDTH, device="cuda"), torch.nn.Tanh())
    ]
    model: Any = torch.nn.Sequential(*layers)
    x = torch.randn(BATCH, WIDTH, device="cuda")
    peak = torch.cuda.max_memory_reserved
    if mode == "training":
        return training(model, x)
    torch.set_grad_enabled(False)
    if mode == "graph":
        model(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = model(x)

        def replay() -> Any:
            graph.replay()
            return row_sums(out)

        return Workload(replay, peak)
    forward = torch.compile(model) if mode == "compile" else model
    return Workload(lambda: row_sums(forward(x)), peak)


def array_stack(library: str) -> Workload:
    import importlib

    import numpy

    xp = importlib.import_module(library)
    seed = numpy.random.default_rng(0).standard_normal((WIDTH, WIDTH), numpy.float32)
    base = xp.asarray(seed)
    weights = [base * (1 / (90 + i)) for i in range(LAYERS)]

    def step() -> Any:
        x = base[:BATCH]
        for weight in weights:
            x = xp.tanh(x @ weight)
        return numpy.array(x.view(xp.int32).sum(1).tolist())

    return Workload(step, lambda: (LAYERS + 1) * seed.nbytes)


def llama(tokens: int, loaded: bool = False) -> Workload:
    """Llama-3-8B's shape, with random bf16 weights: made on the GPU, or `loaded` into one block."""
    import torch
    from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    hidden, inner, head, kv, vocabulary = 4096, 14336, 128, 1024, 128256

    def matrix(rows: int, columns: int) -> Any:
        empty = torch.empty(rows, columns, device="cuda", dtype=torch.bfloat16)
        return empty.normal_(std=0.02).to("cpu" if loaded else "cuda")

    shapes = [(hidden, hidden), (kv, hidden), (kv, hidden), (hidden, hidden)]
    shapes += [(inner, hidden), (inner, hidden), (hidden, inner)]
    layers = [[matrix(*shape) for shape in shapes] for _ in range(32)]
    output, prompt = matrix(vocabulary, hidden), matrix(tokens, hidden)
    if loaded:
        # As from_pretrained() does, it leaves the allocator one block for every weight.
        torch.cuda.empty_cache()
        total = output.nbytes + sum(weight.nbytes for layer in layers for weight in layer)
        torch.empty(total, device="cuda", dtype=torch.uint8)
        layers = [[weight.cuda() for weight in layer] for layer in layers]
        output, prompt = output.cuda(), prompt.cuda()

    def step() -> Any:
        x = prompt
        for *qkv, o, gate, up, down in layers:
            y = rms_norm(x, (hidden,))
            q, k, v = (linear(y, w).view(1, tokens, -1, head).transpose(1, 2) for w in qkv)
            y = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            x = x + linear(y.transpose(1, 2).reshape(tokens, hidden), o)
            y = rms_norm(x, (hidden,))
            x = x + linear(silu(linear(y, gate)) * linear(y, up), down)
        return linear(x[-1], output).float().cpu().numpy()

    return Workload(step, torch.cuda.max_memory_reserved)


def link(both_ways: bool) -> Workload:
    """A step is one copy from pinned RAM, alone or beside one the other way; `peak` is its size."""
    import torch

    source, sink = (torch.zeros(1 << 30, dtype=torch.uint8).pin_memory() for _ in range(2))
    arriving, leaving, back = source.cuda(), source.cuda(), torch.cuda.Stream()

    def step() -> Any:
        if both_ways:
            with torch.cuda.stream(back):
                sink.copy_(leaving, non_blocking=True)
        arriving.copy_(source, non_blocking=True)
        torch.cuda.synchronize()
        return sink[:1].numpy()

    return Workload(step, source.numel)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    **{mode: partial(torch_stack, mode) for mode in ("inference", "training", "graph", "compile")},
    "jax": partial(array_stack, "jax.numpy"),
    "cupy": partial(array_stack, "cupy"),
    "decode": partial(llama, 1),
    "prefill": partial(llama, 8192),
    "loaded decode": partial(llama, 1, True),
    "link": partial(link, False),
    "link both ways": partial(link, True),
}


def main() -> None:
    step, peak, phases = WORKLOADS[sys.argv[1]]()
    digest, seconds = hashlib.sha256(), []
    for _ in range(WARM_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        result = step()
        seconds.append(time.perf_counter() - start)
        digest.update(result.tobytes())
    median = statistics.median(seconds[WARM_STEPS:])
    figures = {"digest": digest.hexdigest(), "seconds": median, "bytes": peak()}
    print(json.dumps(figures | {"phases": phases() or [Phase(median, peak(), False)]}))


if __name__ == "__main__":
    main()
