//! Reads the names, groups and sizes of collectives from a trace's events.

use std::sync::Arc;

use super::names::is_around_launch;
use super::records::{HostCategory, HostRecord, Trace};
use crate::collectives::{name_of_range, plain_name};
use crate::json::{Arguments, Raw};
use profile::{Collective, HostKind, Input, Timeline, Traffic};

#[derive(Clone)]
pub struct Exchange {
    pub name: String,
    pub group: Option<String>,
    pub bytes: Option<u64>,
    pub traffic: Option<Arc<Traffic>>,
}

impl Exchange {
    /// Reads the arguments of a kernel, or of `record_param_comms`.
    pub fn of_arguments(arguments: &Arguments) -> Option<Self> {
        let (name, group) = (arguments.collective.given()?.text(), arguments.group.given().map(Raw::text));
        Some(Self::sized(&name, group.as_deref(), arguments.elements.whole(), arguments.element_type.word()))
    }

    /// Reads a host event. A range such as `nccl:all_reduce` has no size, but has the tensors as its inputs.
    pub fn of_record(trace: &Trace, record: &HostRecord) -> Self {
        let (details, name) = (&trace.details[record.details], &trace.names[record.name]);
        details.exchange.as_deref().cloned().unwrap_or_else(|| {
            let inputs = details.inputs.map(|inputs| &trace.inputs[inputs].0).filter(|inputs| !inputs.is_empty());
            let add = |sum: u64, input| sum.checked_add(tensor_bytes(input)?);
            Self {
                name: name_of_range(name),
                group: None,
                bytes: inputs.and_then(|inputs| inputs.iter().try_fold(0, add)),
                traffic: None,
            }
        })
    }

    pub fn sized(name: &str, group: Option<&str>, elements: Option<u64>, element_type: &str) -> Self {
        let bytes = elements.and_then(|elements| elements.checked_mul(element_bytes(element_type)?));
        Self { name: plain_name(name), group: group.map(String::from), bytes, traffic: None }
    }

    pub fn of_kernel(name: &str) -> Self {
        Self { name: Collective::name_of_kernel(name), group: None, bytes: None, traffic: None }
    }
}

/// Returns whether the record describes a collective better than `outer`, the enclosing event that describes one.
pub fn describes_exchange(trace: &Trace, record: &HostRecord, outer: Option<u32>) -> bool {
    let has_arguments = |record: &HostRecord| trace.details[record.details].exchange.is_some();
    let outer_says_more = || outer.is_some_and(|outer| has_arguments(&trace.host[outer as usize]));
    record.category != HostCategory::Python
        && (has_arguments(record) || (is_around_launch(&trace.names[record.name]) && !outer_says_more()))
}

/// Adds the collectives that the host carries out itself. The timeline must have one event for each host record.
pub fn add_of_host(timeline: &mut Timeline, trace: &Trace) {
    let ranges = timeline.host.iter().zip(&trace.host).filter(|(event, _)| event.kind == HostKind::Communication);
    timeline.collectives.extend(ranges.map(|(event, record)| {
        let Exchange { name, group, bytes, traffic } = Exchange::of_record(trace, record);
        Collective {
            number: None,
            name,
            group,
            bytes,
            stack: Some(event.stack),
            call_ns: event.span.start_ns,
            span: event.span,
            traffic,
        }
    }));
}

fn tensor_bytes(input: &Input) -> Option<u64> {
    let times = |bytes: u64, &length: &i64| bytes.checked_mul(length.try_into().ok()?);
    input.shape.iter().try_fold(element_bytes(&input.type_name)?, times)
}

/// Returns an element's size, given PyTorch's, C++'s or HCCL's name for its type.
fn element_bytes(type_name: &str) -> Option<u64> {
    Some(match &*type_name.trim_start_matches("c10::").to_ascii_lowercase() {
        "bool" | "byte" | "char" | "signed char" | "unsigned char" => 1,
        "int8" | "uint8" | "hif8" => 1,
        name if name.starts_with("float8") || name.starts_with("fp8") => 1,
        "int16" | "fp16" | "bfp16" => 2,
        "int32" | "fp32" => 4,
        "int64" | "fp64" => 8,
        "int128" => 16,
        "half" | "bfloat16" | "short" | "short int" | "uint16" | "short unsigned int" => 2,
        "float" | "int" | "uint32" | "unsigned int" => 4,
        "double" | "long" | "long int" | "long long" | "uint64" | "long unsigned int" => 8,
        "complexfloat" | "complex<float>" => 8,
        "complexdouble" | "complex<double>" => 16,
        _ => return None,
    })
}
