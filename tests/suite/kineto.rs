//! PyTorch profiler traces become the same model as our own recordings.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_trace_from_an_h100_draws_from_python_to_the_kernel() {
    let Some(trace) = shared_data("kineto/h100_bert_stack_memory.json.gz") else { return };
    let (sandbox, trace) = (Sandbox::new(Runtime::Pocl), trace.to_str().unwrap());
    let view = |view| Folded::parse(&sandbox.report(trace, view, "folded"));
    let time = view("time");
    assert_eq!((view("launches").total(), time.total()), (60, 307_197 + 2_240));
    assert_eq!(
        time.weight(&["python3", "nn.Module: BertLMHeadModel_0", "py::forward (modeling_bert.py:1306)"]),
        time.total()
    );
    assert_eq!(time.weight(&["aten::linear;aten::addmm"]), 197_598);
    assert_eq!(view("bytes").weight(&["cudaMemcpyAsync;-;[transfer]_[G];copy device to host_[G]"]), 1);
    assert!(view("wait").weight(&["aten::_local_scalar_dense;cudaStreamSynchronize"]) > 0);

    let own = succeed(&mut sandbox.aiflame(&["report", trace, "--frames", "user", "--format", "folded"]));
    let own = Folded::parse(&stdout(&own));
    assert_eq!((own.total(), own.weight(&["aten::linear;aten::addmm;-"])), (time.total(), 197_598));
    assert_eq!(own.weight_where(|stack| stack.contains("modeling_bert.py") || stack.contains("module.py")), 0);

    let report: Value = serde_json::from_str(&sandbox.report(trace, "time", "json")).unwrap();
    assert_eq!((&report["kernels"][0]["calls"], &report["kernels"][0]["total_ns"]), (&17.into(), &98_718.into()));
    assert_contains(report["devices"][0]["name"].as_str().unwrap(), "H100");
    assert_contains(&sandbox.report(trace, "time", "svg"), "<title>nn.Module: BertLayer_3 (");
}

#[test]
fn traces_of_other_years_and_vendors_count_every_kernel() {
    for name in
        ["v100_resnet50_workers0.pt.trace.json.gz", "mi300_sglang_graph_decode.json.gz", "mi210_gpu_only.json.gz"]
    {
        let Some(trace) = shared_data(&format!("kineto/{name}")) else { return };
        let raw: Value = serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(
            fs::File::open(&trace).unwrap(),
        )))
        .unwrap();
        let kernels = raw["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["cat"] == "kernel" || event["cat"] == "Kernel");
        let launches = Sandbox::new(Runtime::Pocl).report(trace.to_str().unwrap(), "launches", "folded");
        assert_eq!(Folded::parse(&launches).total(), kernels.count() as u64, "{name}");
    }
}

pub fn event(category: &str, name: &str, start_us: f64, duration_us: f64, correlation: u64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": start_us, "dur": duration_us, "args": {"correlation": correlation}})
}

fn small_trace() -> String {
    let events = [
        event("python_function", "src/train.py(7): step", 0.0, 100.0, 0),
        // A range opens inside one function and outlives it.
        event("python_function", "profiler.py(3): __enter__", 1.0, 2.0, 0),
        event("user_annotation", "förward", 2.0, 48.0, 0),
        event("cuda_runtime", "cudaLaunchKernel", 10.0, 1.0, 1),
        event("cuda_runtime", "cudaGraphLaunch", 60.0, 1.0, 2),
        event("kernel", "gemm", 20.0, 1.5, 1),
        event("kernel", "gemm", 70.0, 2.0, 2),
        event("kernel", "relu", 80.0, 3.0, 2),
        event("kernel", "orphan", 90.0, 4.0, 3),
    ];
    format!("{:#}", json!({"traceEvents": events}))
}

const SMALL_TRACE_FOLDED: &str = "\
python;[unknown caller];-;[unknown file]_[G];orphan_[G] 4000
python;py::step (train.py:7);cudaGraphLaunch;-;[unknown file]_[G];gemm_[G] 2000
python;py::step (train.py:7);cudaGraphLaunch;-;[unknown file]_[G];relu_[G] 3000
python;py::step (train.py:7);förward;cudaLaunchKernel;-;[unknown file]_[G];gemm_[G] 1500
";

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    let (sandbox, text) = (Sandbox::new(Runtime::Pocl), small_trace());
    let with_mark = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<_> = with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), with_mark.as_bytes(), &utf16] {
        fs::write(sandbox.path("trace"), bytes).unwrap();
        assert_eq!(sandbox.report("trace", "time", "folded"), SMALL_TRACE_FOLDED);
    }
}

#[test]
fn a_trace_that_was_cut_off_gives_its_intact_part() {
    let (sandbox, text) = (Sandbox::new(Runtime::Pocl), small_trace());
    fs::write(sandbox.path("trace.json"), &text[..text.find("orphan").unwrap()]).unwrap();
    let output = succeed(&mut sandbox.aiflame(&["report", "trace.json", "--format", "folded"]));
    assert_eq!(stdout(&output), SMALL_TRACE_FOLDED.split_once('\n').unwrap().1);
    assert_contains(&stderr(&output), "trace.json is truncated");
}

#[test]
fn a_trace_past_the_limits_is_refused() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let nested = (0..5000).map(|depth| event("cpu_op", "op", depth.into(), f64::from(20_000 - 2 * depth), 0)).collect();
    for (events, limit) in
        [(nested, "deeper than the limit of 4096"), (vec![event("kernel", "k", 0.0, 1e300, 0)], "limit of 11 days")]
    {
        fs::write(sandbox.path("trace.json"), json!({"traceEvents": events}).to_string()).unwrap();
        assert_contains(&refusal(&mut sandbox.aiflame(&["report", "trace.json"]), 1), limit);
    }
}
