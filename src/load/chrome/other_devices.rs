//! Reads the device events that have categories of their own: those of Meta's MTIA, and of Intel's unitrace.

use anyhow::Result;

use crate::json::Event;
use crate::trace::records::{Trace, WorkCategory, start_ns};

impl Trace {
    /// Adds an MTIA event. One category holds everything that a stream does.
    pub(super) fn add_mtia_event(&mut self, event: &Event) -> Result<()> {
        match event.name.unquoted() {
            "event_record" | "event_wait" => Ok(()),
            "dma_request" => {
                let directions = [("HOST_TO_DEVICE", "HtoD"), ("DEVICE_TO_HOST", "DtoH"), ("DEVICE_TO_DEVICE", "DtoD")];
                let direction = directions.iter().find(|(words, _)| *words == event.arguments.direction.unquoted());
                let name = self.name(direction.map_or("copy", |(_, name)| name));
                self.add_named_work(WorkCategory::Copy, name, event)
            }
            _ => self.add_work(WorkCategory::Kernel, event),
        }
    }

    /// Adds a unitrace command. A kernel's name ends with its shape, as in `stencil[SIMD32 {64; 1; 1} {256; 1; 1}]`.
    /// Other commands are named after their call, as in `zeCommandListAppendMemoryCopy(M2D)[1024]`.
    pub(super) fn add_unitrace_command(&mut self, event: &Event) -> Result<()> {
        let name = event.name.text();
        let bytes = name.strip_suffix(']').and_then(|name| name.rsplit_once('[')?.1.parse().ok());
        let (category, name) = match &*name {
            name if !is_call_of_runtime(name) => {
                (WorkCategory::Kernel, name.rsplit_once("[SIMD").map_or(name, |it| it.0))
            }
            name if name.contains("Fill") || name.contains("Memset") => (WorkCategory::Fill, "fill"),
            name if ["Barrier", "Marker", "Event", "Timestamp"].iter().any(|word| name.contains(word)) => return Ok(()),
            name if name.contains("(D2D") => (WorkCategory::Copy, "DtoD"),
            name if name.contains("2D)") || name.contains("Write") => (WorkCategory::Copy, "HtoD"),
            name if name.contains("(D2") || name.contains("Read") => (WorkCategory::Copy, "DtoH"),
            _ => (WorkCategory::Copy, "copy"),
        };
        let name = self.name(name);
        self.add_named_work(category, name, event)?;
        // unitrace numbers its devices and queues down from the largest id, so the devices are numbered again from 0.
        let track = self.id(event.pid);
        let ordinal = self.unnumbered_devices.insert_full(track).0;
        let device = self.number_id(ordinal);
        self.devices.entry(device).or_insert_with(|| ("Intel GPU".into(), None));
        if let Some(record) = self.work.last_mut() {
            (record.device, record.correlation) = (device, event.arguments.id.integer());
            record.bytes = bytes.filter(|_| category != WorkCategory::Kernel).unwrap_or(0);
        }
        Ok(())
    }

    /// Adds the start of unitrace's flow from a call to its command.
    pub(super) fn add_unitrace_submission(&mut self, event: &Event) -> Result<()> {
        let (time_ns, thread) = (start_ns(event)?, self.thread_of(event));
        let index = self.add_submission(thread, time_ns);
        self.host[index].link = event.id.integer();
        Ok(())
    }
}

/// Recognises a call of Level Zero or OpenCL, which unitrace puts in the category of PyTorch's operators.
pub(super) fn is_call_of_runtime(name: &str) -> bool {
    let rest = ["zex", "ze", "cl"].iter().find_map(|prefix| name.strip_prefix(prefix));
    let objects =
        ["Command", "Event", "Fence", "Mem", "Module", "Kernel", "Device", "Driver", "Context", "Init", "Image"];
    let verbs = ["Enqueue", "Create", "Get", "Set", "Release", "Retain", "Build", "Finish", "Flush", "Wait"];
    rest.is_some_and(|rest| objects.iter().chain(&verbs).any(|word| rest.starts_with(word)))
}
