"""CUDA graph capture, which removes the launch overhead of a small repeated step.

A training step is a few hundred tiny kernels, and launching one takes longer than running it. A
CUDA graph records the launches once, and then repeats them all with one call.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import torch
from torch import Tensor

WARMUP_STEPS = 3  # eager steps first: the libraries allocate their workspaces on first use


@contextmanager
def capture_cuda_graph[T](
    step: Callable[..., T], device: torch.device
) -> Iterator[Callable[..., T]]:
    """Yield a function that is equivalent to `step`. On a CPU it is `step` itself.

    Only a step's work on the device is repeated. So it must change its state in place, read no
    value back, and take everything that varies as tensors of fixed shapes. Each call overwrites
    the tensors that the previous one returned.
    """
    if device.type != "cuda":
        yield step
        return
    stream = torch.cuda.Stream(device)  # the default stream cannot be recorded
    stream.wait_stream(torch.cuda.current_stream(device))
    try:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            yield _make_replay_function(step, stream)
    finally:  # after Ctrl-C too, or queued steps would write to freed memory
        stream.synchronize()


def _make_replay_function[T](step: Callable[..., T], stream: torch.cuda.Stream) -> Callable[..., T]:
    graph, calls = torch.cuda.CUDAGraph(), count()
    inputs: list[Tensor] = []
    outputs: list[T] = []

    def replay(*batch: Tensor) -> T:
        if next(calls) < WARMUP_STEPS:
            return step(*batch)
        if not outputs:
            inputs.extend(tensor.clone() for tensor in batch)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs.append(step(*inputs))  # recorded, and not yet run
        for recorded, tensor in zip(inputs, batch, strict=True):
            recorded.copy_(tensor)
        graph.replay()
        return outputs[0]

    return replay
