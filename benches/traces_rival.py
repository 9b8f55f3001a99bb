"""Analyses one trace with another tool, and prints the seconds and CPU seconds that took, without Python's imports."""

import importlib
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def plugin(trace: Path) -> Callable[[], None]:
    """What TensorBoard's worker process does for a file."""
    data = importlib.import_module("torch_tb_profiler.profiler.data")
    generator = importlib.import_module("torch_tb_profiler.profiler.run_generator")

    def analyse() -> None:
        with tempfile.TemporaryDirectory() as cache:
            parsed = data.RunProfileData.parse("worker", None, str(trace), cache)
            assert generator.RunGenerator("worker", None, parsed).generate_run_profile().has_kernel

    return analyse


def holistic(trace: Path) -> Callable[[], None]:
    """Its four analyses that the JSON report has a counterpart of."""
    module = importlib.import_module("hta.trace_analysis")

    def analyse() -> None:
        analysis = module.TraceAnalysis(trace_files={0: trace.name}, trace_dir=str(trace.parent))
        assert len(analysis.get_temporal_breakdown(visualize=False)) == 1
        analysis.get_gpu_kernel_breakdown(visualize=False)
        analysis.get_comm_comp_overlap(visualize=False)
        analysis.get_idle_time_breakdown(visualize=False)

    return analyse


def cpu_seconds() -> float:
    usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


if __name__ == "__main__":
    analyse = {"torch-tb-profiler": plugin, "HolisticTraceAnalysis": holistic}[sys.argv[1]](Path(sys.argv[2]).resolve())
    start, start_cpu = time.perf_counter(), cpu_seconds()
    analyse()
    print(time.perf_counter() - start, cpu_seconds() - start_cpu)
