//! Writes small PyTorch profiler traces, and reads reports of them. Times are in microseconds.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::*;

#[derive(Clone)]
pub struct Trace {
    /// The keys beside `traceEvents`.
    pub header: Value,
    pub events: Vec<Value>,
    /// Where the next host events go.
    pub tid: u64,
    /// Where the next device events go.
    pub device: u64,
    pub stream: u64,
}

impl Trace {
    pub fn new() -> Self {
        Self { header: json!({"schemaVersion": 1}), events: Vec::new(), tid: 1, device: 0, stream: 7 }
    }

    pub fn of_rank(rank: u64) -> Self {
        Self { header: json!({"schemaVersion": 1, "distributedInfo": {"rank": rank}}), ..Self::new() }
    }

    /// Returns the event's `args`, for more to be added.
    pub fn host(&mut self, category: &str, name: &str, start: u64, duration: u64) -> &mut Value {
        self.push(json!({"ph": "X", "cat": category, "name": name, "pid": 100, "tid": self.tid, "ts": start, "dur": duration, "args": {}}))
    }

    pub fn step(&mut self, number: u64, start: u64, duration: u64) {
        self.range(&format!("ProfilerStep#{number}"), start, duration);
    }

    pub fn range(&mut self, name: &str, start: u64, duration: u64) -> &mut Value {
        self.host("user_annotation", name, start, duration)
    }

    pub fn operator(&mut self, name: &str, start: u64, duration: u64) -> &mut Value {
        self.host("cpu_op", name, start, duration)
    }

    /// `name` is as in `train.py(7): step`.
    pub fn python(&mut self, name: &str, start: u64, duration: u64) -> &mut Value {
        self.host("python_function", name, start, duration)
    }

    /// With a call of 1 µs at `submit`.
    pub fn kernel(&mut self, name: &str, submit: u64, start: u64, duration: u64) -> &mut Value {
        self.work(["kernel", "cudaLaunchKernel", name], submit, start, duration)
    }

    /// `direction` is as in `HtoD`.
    pub fn copy(&mut self, direction: &str, bytes: u64, submit: u64, start: u64, duration: u64) {
        self.work(["gpu_memcpy", "cudaMemcpyAsync", &format!("Memcpy {direction}")], submit, start, duration)["bytes"] =
            bytes.into();
    }

    fn work(&mut self, [category, call, name]: [&str; 3], submit: u64, start: u64, duration: u64) -> &mut Value {
        let correlation = self.events.len() + 1;
        self.host("cuda_runtime", call, submit, 1)["correlation"] = correlation.into();
        let arguments = json!({"device": self.device, "stream": self.stream, "correlation": correlation});
        self.push(json!({"ph": "X", "cat": category, "name": name, "pid": self.device, "tid": self.stream, "ts": start, "dur": duration, "args": arguments}))
    }

    pub fn push(&mut self, event: Value) -> &mut Value {
        self.events.push(event);
        &mut self.events.last_mut().unwrap()["args"]
    }

    pub fn save(&self, sandbox: &Sandbox, name: &str) {
        let mut document = self.header.clone();
        document["traceEvents"] = self.events.clone().into();
        fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
        fs::write(sandbox.path(name), document.to_string()).unwrap();
    }

    /// In a new sandbox, as `trace.json`.
    pub fn saved(&self) -> Sandbox {
        let sandbox = Sandbox::new(Runtime::Pocl);
        self.save(&sandbox, "trace.json");
        sandbox
    }
}

/// The output of `aiflame report` with these arguments.
#[track_caller]
pub fn report(sandbox: &Sandbox, arguments: &[&str]) -> String {
    stdout(&succeed(sandbox.aiflame(&["report"]).args(arguments)))
}

/// These fields of each row.
#[track_caller]
pub fn columns(rows: &Value, keys: &[&str]) -> Value {
    let field = |row: &Value, key: &&str| row.get(key).unwrap_or_else(|| panic!("no {key} in {row}")).clone();
    rows.as_array().unwrap().iter().map(|row| Value::from_iter(keys.iter().map(|key| field(row, key)))).collect()
}

#[track_caller]
pub fn json_report(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    serde_json::from_str(&report(sandbox, &[arguments, &["--format", "json"]].concat())).unwrap()
}

/// The folder of real traces, and what other tools found in them.
pub fn expected_figures() -> (PathBuf, Value) {
    let folder = shared_data("kineto");
    let expected = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    (folder, expected)
}
