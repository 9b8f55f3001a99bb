//! Writes small profiles in the forms of msprof's current release. Times are in microseconds from [`EPOCH_US`].

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

/// With nanoseconds, a double cannot hold it.
pub const EPOCH_US: u64 = 1_764_246_877_000_000;
pub const PID: u64 = 4000;
pub const QUEUE_TID: u64 = 4001;
pub const DEVICE: u64 = 3;
const CANN_LANE: u64 = PID << 10 | 7 << 5 | 31;
const HARDWARE_LANE: u64 = PID << 10 | 13 << 5 | DEVICE;
const COMMUNICATION_LANE: u64 = PID << 10 | 15 << 5 | DEVICE;
pub const SUMMARY_HEADER: &str = "Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,Task Type,Task Start Time(us),\
    Task Duration(us),Input Shapes,aic_mac_ratio,aic_mte2_ratio,aiv_vec_ratio,aic_icache_miss_rate,aiv_vec_bank_cflt_ratio";

pub fn time(us: u64) -> String {
    format!("{}.123", EPOCH_US + us)
}

#[derive(Default)]
pub struct Made {
    pub events: Vec<Value>,
    pub rows: Vec<String>,
}

impl Made {
    fn span(&mut self, (pid, tid): (u64, u64), name: &str, start: u64, duration: u64, arguments: Value) -> &mut Value {
        let event = json!({"name": name, "pid": pid, "tid": tid, "ts": time(start), "dur": duration, "args": arguments, "ph": "X"});
        self.events.push(event);
        self.events.last_mut().unwrap()
    }

    /// One of torch_npu's own. Returns its `args`.
    pub fn host(&mut self, category: &str, name: &str, start: u64, duration: u64) -> &mut Value {
        let tid = if category == "dequeue" { QUEUE_TID } else { PID };
        let event = self.span((PID, tid), name, start, duration, json!({}));
        event["cat"] = category.into();
        &mut event["args"]
    }

    /// Returns its connection id.
    pub fn call(&mut self, tid: u64, name: &str, start: u64, duration: u64) -> u64 {
        let connection = self.events.len() as u64;
        self.span((CANN_LANE, tid), name, start, duration, json!({"level": "acl", "connection_id": connection}));
        connection
    }

    /// Returns its `args`.
    pub fn task(&mut self, name: &str, task_type: &str, connection: u64, start: u64, duration: u64) -> &mut Value {
        let arguments = json!({"Task Type": task_type, "Task Id": self.events.len(), "connection_id": connection});
        &mut self.span((HARDWARE_LANE, 2), name, start, duration, arguments)["args"]
    }

    /// With its row. `ratios` are those of the matrix unit, loads and the vector unit.
    pub fn kernel(
        &mut self,
        [name, operator, core]: [&str; 3],
        connection: u64,
        start: u64,
        duration: u64,
        ratios: &str,
    ) {
        let (number, start_us) = (self.events.len(), time(start));
        self.task(name, "KERNEL_AICORE", connection, start, duration);
        let shapes = r#""""2,3;3,4""""#;
        self.rows.push(format!(
            "{DEVICE},4294967295,{number},2,{name},{operator},{core},{start_us}\t,{duration},{shapes},{ratios},0.5,0.5"
        ));
    }

    /// Of 1,024 16-bit numbers, with the tasks that carry it out.
    pub fn collective(&mut self, name: &str, connection: u64, start: u64, duration: u64) {
        let arguments = json!({"connection_id": connection, "data_type": "BFP16", "alg_type": "RING", "count": 1024});
        self.span((COMMUNICATION_LANE, 0), name, start, duration, arguments);
        self.span((COMMUNICATION_LANE, 1), "Notify_Wait", start, duration, json!({"task type": "Notify_Wait"}));
        self.task("MEMCPY_ASYNC", "SDMA_SQE", connection, start, 1);
        self.task("allreduceAicpuKernel", "AI_CPU", connection, start, duration);
        self.rows.push(format!(
            "{DEVICE},N/A,N/A,N/A,{name},N/A,COMMUNICATION,{}\t,{duration},N/A,N/A,N/A,N/A,N/A,N/A",
            time(start)
        ));
    }

    /// From an operator to a task on stream 2.
    pub fn operator_flow(&mut self, from: u64, to: u64) {
        for (phase, pid, tid, us) in [("s", PID, PID, from), ("f", HARDWARE_LANE, 2, to)] {
            self.events
                .push(json!({"ph": phase, "cat": "async_npu", "id": to, "pid": pid, "tid": tid, "ts": time(us)}));
        }
    }

    pub fn timeline(&self) -> String {
        Value::from(self.events.clone()).to_string()
    }

    pub fn summary(&self) -> String {
        format!("{SUMMARY_HEADER}\n{}\n", self.rows.join("\n"))
    }

    /// In a new sandbox, as the folder `PROF_1`.
    pub fn saved(&self) -> Sandbox {
        let sandbox = Sandbox::new(Runtime::Pocl);
        write(&sandbox, &output("msprof_20251127120000.json"), self.timeline());
        write(&sandbox, &output("op_summary_20251127120001.csv"), self.summary());
        sandbox
    }
}

pub fn output(name: &str) -> String {
    format!("PROF_1/mindstudio_profiler_output/{name}")
}

pub fn write(sandbox: &Sandbox, name: &str, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    fs::write(sandbox.path(name), contents).unwrap();
}

/// A C program: a product of 100 µs and one of 300, an addition, a copy, and a collective of 200 µs beside the last 50.
pub fn program() -> Made {
    let mut made = Made::default();
    let copy = made.call(PID, "AscendCL@aclrtMemcpyAsync", 0, 5);
    *made.task("MEMCPY_ASYNC", "PCIE_DMA_SQE", copy, 10, 20) =
        json!({"Task Type": "PCIE_DMA_SQE", "connection_id": copy, "size(B)": 4096, "operation": "host to device"});
    for (start, duration, ratios) in [(100, 100, "0.9,0.3,0"), (300, 300, "0.5,0.7,0")] {
        made.call(PID, "AscendCL@aclnnMatmul", start - 20, duration / 20);
        let launch = made.call(PID, "Node@launch", start - 19, 2);
        made.kernel(["MatMul_1", "MatMulV2", "AI_CORE"], launch, start, duration, ratios);
    }
    let add = made.call(PID, "AscendCL@aclnnAdd", 400, 4);
    made.kernel(["Add_1", "Add", "AI_VECTOR_CORE"], add, 650, 50, "0,0,0.4");
    let reduce = made.call(PID, "AscendCL@hcom_allReduce_", 410, 30);
    made.collective("hcom_allReduce__128_0_1", reduce, 650, 200);
    made.task("EVENT_WAIT", "EVENT_WAIT_SQE", 999, 700, 150);
    made.call(PID, "AscendCL@aclrtSynchronizeStream", 450, 405);
    made
}

pub const PROGRAM_FOLDED: &str = "\
[unknown program];aclnnAdd;-;[unknown file]_[G];Add_1_[G];pipe:aiv_vec_[g] 50000
[unknown program];aclnnMatmul;Node@launch;-;[unknown file]_[G];MatMul_1_[G];pipe:aic_mac_[g] 200000
[unknown program];aclnnMatmul;Node@launch;-;[unknown file]_[G];MatMul_1_[G];pipe:aic_mte2_[g] 200000
[unknown program];aclrtMemcpyAsync;-;[transfer]_[G];copy host to device_[G] 20000
[unknown program];hcom_allReduce_;-;[unknown file]_[G];hcom_allReduce_[G] 200000
";
