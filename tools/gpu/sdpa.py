# SPDX-License-Identifier: MIT
"""The checks that need PyTorch, each in a process of its own: sdpa.py view|speed."""

import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from verdict import Verdict, judge

import vmem

Q_HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128  # Llama-3-8B
DEVICE = "cuda"
DTYPES = (torch.float16, torch.bfloat16)
FUSED = (
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
)
SPEED_SHAPES = ((1, 128 << 10), (64, 4 << 10))
ROUNDS, REPEATS = 9, 10


class Layer(NamedTuple):
    """Both are [sequence][token][head][dim], with any strides."""

    k: Tensor
    v: Tensor


class Method(NamedTuple):
    backend: SDPBackend
    folded: bool  # a group's heads go in as the query tokens of one head

    def __str__(self) -> str:
        return self.backend.name + (", folded" if self.folded else "")

    def attend(self, q: Tensor, layer: Layer) -> Tensor:
        query = q.view(len(q), KV_HEADS if self.folded else Q_HEADS, -1, HEAD_DIM)
        k, v = (each.transpose(1, 2) for each in layer)
        with sdpa_kernel(self.backend):
            out = scaled_dot_product_attention(query, k, v, enable_gqa=not self.folded)
        return out.reshape(q.shape)


REFERENCE = Method(SDPBackend.MATH, True)


def fused_methods(q: Tensor, layer: Layer) -> Iterator[Method]:
    """Those that this GPU has for these tensors."""
    for method in (Method(*choice) for choice in product(FUSED, (False, True))):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                method.attend(q, layer)
        except RuntimeError:
            continue
        yield method


def noise(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.randn(*shape, HEAD_DIM, dtype=dtype, device=DEVICE)


def random_layer(dtype: torch.dtype, batch: int, tokens: int) -> Layer:
    return Layer(noise(dtype, batch, tokens, KV_HEADS), noise(dtype, batch, tokens, KV_HEADS))


@contextmanager
def cache_of(layers: list[Layer], limit: int | None = None) -> Iterator[vmem.kv.Cache]:
    """Its sequences are numbered from 0, as the layers' are."""
    batch, tokens = layers[0].k.shape[:2]
    with vmem.open(device_limit=limit, disk_limit=0):
        cache = vmem.kv.Cache(
            dtype=layers[0].k.dtype,
            layers=len(layers),
            kv_heads=KV_HEADS,
            head_dim=HEAD_DIM,
            max_sequences=batch,
            max_tokens=tokens,
            layers_per_group=1,
        )
        rows = [cache.add() for _ in range(batch)]
        for index, (k, v) in enumerate(layers):
            cache.append(index, rows, [tokens] * batch, k.flatten(0, 1), v.flatten(0, 1))
        yield cache


def capture(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Returns a function that replays the work, which must have run once already."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        out = work()

    def replay() -> Tensor:
        graph.replay()
        return out

    return replay


def with_strides_of(model: Tensor, values: Tensor) -> Tensor:
    """Plain memory with the same strides, for which PyTorch chooses the same kernel."""
    plain = torch.empty_strided(model.shape, model.stride(), dtype=model.dtype, device=DEVICE)
    return plain.copy_(values)


def check_view(dtype: torch.dtype) -> Iterator[Verdict]:
    """The cache is twice the device limit, so layers leave and return before their replay."""
    layers, rows = [random_layer(dtype, 4, 1000) for _ in range(16)], range(4)
    q, later_q = noise(dtype, 4, Q_HEADS), noise(dtype, 4, Q_HEADS)
    graph_q = q.clone()
    direct, replayed, replays, names = [], [], [], set()
    with cache_of(layers, limit=128 << 20) as cache:
        for index, layer in enumerate(layers):
            with cache.lease(index, rows) as view:
                leased = Layer(view.k(rows), view.v(rows))
                plain = Layer(*map(with_strides_of, leased, layer))
                for method in (*fused_methods(q, plain), REFERENCE):
                    names.add(method.backend.name)
                    direct.append(torch.equal(method.attend(q, leased), method.attend(q, plain)))
                    replay = capture(partial(method.attend, graph_q, leased))
                    replays.append((index, replay, method.attend(later_q, plain)))
        graph_q.copy_(later_q)
        for index, replay, expected in replays:
            with cache.lease(index, rows):
                replayed.append(torch.equal(replay(), expected))
    for where, same in (("", direct), (" in a graph", replayed)):
        yield judge(
            all(same),
            f"SDPA on a leased view{where}, {dtype}: {sum(same)} of {len(same)} outputs have "
            f"the bits of plain memory's ({', '.join(sorted(names))})",
        )


def repeated(attend: Callable[[int], Tensor]) -> Callable[[], Tensor]:
    """A graph that takes two layers in turn, so that the L2 cache helps nobody."""
    attend(0)
    return capture(lambda: [attend(turn % 2) for turn in range(2 * REPEATS)][-1])


def microseconds(graphs: dict[str, Callable[[], Tensor]]) -> dict[str, float]:
    """The median time of one attention. The graphs take turns, each after a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _, (name, replay) in product(range(ROUNDS), graphs.items()):
        start, stop = (
            torch.cuda.Event(enable_timing=True),
            torch.cuda.Event(enable_timing=True),
        )
        replay()
        start.record()
        replay()
        stop.record()
        stop.synchronize()
        times[name].append(start.elapsed_time(stop) * 1000 / (2 * REPEATS))
    return {name: statistics.median(each) for name, each in times.items()}


def attend_with(method: Method, q: Tensor, layers: list[Layer], index: int) -> Tensor:
    return method.attend(q, layers[index])


def by_head(tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def check_speed(batch: int, tokens: int) -> Iterator[Verdict]:
    """PyTorch gets every fused back end, both ways to pass groups, and both usual layouts."""
    dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    layers = [random_layer(dtype, batch, tokens) for _ in range(2)]
    layouts = {
        "by token": layers,
        "by head": [Layer(*map(by_head, each)) for each in layers],
    }
    q, rows = noise(dtype, batch, Q_HEADS), range(batch)
    graphs = {
        f"{method}, {name}": repeated(partial(attend_with, method, q, layout))
        for name, layout in layouts.items()
        for method in fused_methods(q, layout[0])
    }
    with cache_of(layers) as cache, ExitStack() as leases:
        for index in range(len(layers)):
            leases.enter_context(cache.lease(index, rows))
        graphs["vmem"] = repeated(lambda index: cache.attend(index, rows, q, leased=True))
        times = microseconds(graphs)
        out = graphs["vmem"]()
    exact = REFERENCE.attend(q.float(), Layer(*(each.float() for each in layers[-1])))
    error, allowed = (
        float((out.float() - exact).norm() / exact.norm()),
        torch.finfo(dtype).eps,
    )
    title = f"attention, {batch} x {tokens} tokens"
    yield judge(
        error <= allowed,
        f"{title}: error {error:.1e} from float32; at most {allowed:.1e}",
    )
    ours = times.pop("vmem")
    best = min(times, key=times.__getitem__)
    yield judge(
        ours <= times[best],
        f"{title}: {ours:.1f} us; SDPA {times[best]:.1f} us ({best})",
    )


def main(check: str) -> None:
    torch.manual_seed(1)
    checks = {
        "view": [check_view(dtype) for dtype in DTYPES],
        "speed": [check_speed(*shape) for shape in SPEED_SHAPES],
    }
    with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
        for verdicts in checks[check]:
            for verdict in verdicts:
                print(verdict, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
