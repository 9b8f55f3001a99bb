"""The Python programs of the GPU check. Each prints one line of JSON for each thing that it is asked."""

import ctypes
import json
import sys
import time
from pathlib import Path


def say(answer):
    print(json.dumps(answer), flush=True)


def trainer(batch, tokens):
    """One training step of a transformer of GPT-2's size."""
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
    body = torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
    model = torch.nn.Sequential(torch.nn.Embedding(8192, 768), body, torch.nn.Linear(768, 8192)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    words = torch.randint(8192, (batch, tokens), device="cuda")

    def step():
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(words).flatten(0, 1), words.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def kernels_of(profile):
    """The number of kernels that torch.profiler saw, and their time."""
    events = [event for event in profile.profiler.kineto_results.events() if event.device_type().name == "CUDA"]
    kernels = [e for e in events if not e.is_user_annotation() and not e.name().startswith(("Memcpy", "Memset"))]
    return {"kernels": len(kernels), "kernel_ns": sum(kernel.duration_ns() for kernel in kernels)}


def train(mode):
    """Serves rounds of training: each line of input names a size. The modes differ in what they switch on."""
    import torch

    steps = {"large": trainer(12, 1024), "small": trainer(1, 128)}
    for step in [*steps.values()] * 3:
        step()
    torch.cuda.synchronize()
    say("ready")
    for line in sys.stdin:
        step, count = steps[line.split()[0]], int(line.split()[1])
        profile = torch.profiler.profile() if mode == "torch.profiler" else None
        if profile:
            profile.start()
        if mode == "awake":
            torch.cuda.profiler.start()
        step()
        torch.cuda.synchronize()
        began, collector_began = time.perf_counter(), collector_seconds()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        answer = {"seconds": time.perf_counter() - began, "collector_seconds": collector_seconds() - collector_began}
        if mode == "awake":
            torch.cuda.profiler.stop()
        if profile:
            profile.stop()
            answer |= kernels_of(profile)
        say(answer)


def collector_seconds():
    for task in Path("/proc/self/task").iterdir():
        try:
            if (task / "comm").read_text() == "aiflame\n":
                return int((task / "schedstat").read_text().split()[0]) / 1e9
        except OSError:
            continue
    return 0.0


def pytorch():
    """Eager training, a graph, Triton, torch.compile, and last torch.profiler."""
    import torch
    from triton_kernel import scale

    step = trainer(8, 512)
    with torch.cuda.nvtx.range("training"):
        for _ in range(10):
            step()

    x = torch.randn(4096, 4096, device="cuda")
    x @ x
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), torch.cuda.nvtx.range("captured"):
        (x @ x).relu()
    with torch.cuda.nvtx.range("replays"):
        for _ in range(30):
            graph.replay()

    # Both binaries are loaded before either runs.
    blocks = {256: 30, 1024: 10}
    for block in blocks:
        scale.warmup(x, 2000, BLOCK=block, grid=(1,))._init_handles()
    with torch.cuda.nvtx.range("triton"):
        for block, launches in blocks.items():
            for _ in range(launches):
                scale[(x.numel() // block,)](x, 2000, BLOCK=block)

    compiled = torch.compile(lambda x: (x.sin() * x.cos()).tanh() + 1, fullgraph=True)
    compiled(x)
    with torch.cuda.nvtx.range("compiled"):
        for _ in range(500):
            compiled(x)

    torch.cuda.synchronize()
    time.sleep(0.3)
    with torch.profiler.profile() as profile:
        for _ in range(7):
            x.add_(1)
        torch.cuda.synchronize()
    say(kernels_of(profile) | {"peak_bytes": torch.cuda.max_memory_allocated()})


def jax():
    import jax

    layer = jax.jit(lambda x: jax.numpy.tanh(x @ x) + jax.nn.softmax(x))
    x = layer(jax.numpy.full((4096, 4096), 1e-3))
    for _ in range(300):
        x = layer(x)
    say(float(x.sum()))


def cupy():
    import cupy

    source = """extern "C" __global__ void halve(float *x) {
        for (int round = 0; round < 20000; round++) x[threadIdx.x] = x[threadIdx.x] * 0.5f + __sinf(round);
    }"""
    kernel, x = cupy.RawKernel(source, "halve", options=("-lineinfo",)), cupy.ones(256, cupy.float32)
    for _ in range(100):
        kernel((1056,), (256,), (x,))
    say(x.get().size)


def add_often(total, ones):
    for _ in range(100):
        total += ones
    say(float(total[0]))


def dpnp():
    import dpnp

    add_often(*(dpnp.ones(1 << 25, dtype="float32") for _ in range(2)))


def xpu():
    import torch

    add_often(*(torch.ones(1 << 25, device="xpu") for _ in range(2)))


def late(library):
    import cupy

    x = cupy.ones(1 << 20)
    x += 1
    aiflame = ctypes.CDLL(library)
    started = aiflame.aiflame_start(None)
    for _ in range(10):
        x += 1
    sys.exit(started or aiflame.aiflame_stop())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
