"""Prints a line of JSON for each folder of traces, with what Holistic Trace Analysis finds there."""

import json
import sys

from hta.trace_analysis import TraceAnalysis

for folder in sys.argv[1:]:
    analysis = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    temporal = analysis.get_temporal_breakdown(visualize=False)
    _, kernels = analysis.get_gpu_kernel_breakdown(visualize=False, duration_ratio=1, num_kernels=1000)
    tables = {"ranks": temporal, "kernels": kernels}
    print(json.dumps({name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}))
