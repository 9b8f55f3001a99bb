//! Reads the names, groups and sizes of collectives from a trace's events.

use super::names::is_around_launch;
use super::records::{HostCategory, HostRecord, Trace};
use crate::json::{Arguments, Raw};
use profile::{Collective, HostEvent, HostKind, Input, Timeline};

/// Reads the arguments of a kernel, or of `record_param_comms`.
pub fn of_arguments(arguments: &Arguments) -> Option<Collective> {
    let (name, group) = (arguments.collective.non_null()?.text(), arguments.group.non_null().map(Raw::text));
    Some(sized(&name, group.as_deref(), arguments.elements.integer(), arguments.element_type.unquoted()))
}

/// Reads a host event. A range such as `nccl:all_reduce` has no size, but has the tensors as its inputs.
pub fn of_record(trace: &Trace, record: &HostRecord) -> Collective {
    let (details, name) = (&trace.details[record.details], &trace.names[record.name]);
    details.collective.as_deref().cloned().unwrap_or_else(|| {
        let inputs = details.inputs.map(|inputs| &trace.inputs[inputs].0).filter(|inputs| !inputs.is_empty());
        let add = |sum: u64, input| sum.checked_add(tensor_bytes(input)?);
        let bytes = inputs.and_then(|inputs| inputs.iter().try_fold(0, add));
        Collective { name: Collective::name_of_range(name), bytes, ..Collective::default() }
    })
}

pub fn sized(name: &str, group: Option<&str>, elements: Option<u64>, element_type: &str) -> Collective {
    let bytes = elements.and_then(|elements| elements.checked_mul(element_bytes(element_type)?));
    Collective { name: Collective::plain_name(name), group: group.map(String::from), bytes, ..Collective::default() }
}

/// Returns whether the record describes a collective better than `outer`, the enclosing event that describes one.
pub fn describes_collective(trace: &Trace, record: &HostRecord, outer: Option<u32>) -> bool {
    let has_arguments = |record: &HostRecord| trace.details[record.details].collective.is_some();
    let outer_says_more = || outer.is_some_and(|outer| has_arguments(&trace.host[outer as usize]));
    record.category != HostCategory::Python
        && (has_arguments(record) || (is_around_launch(&trace.names[record.name]) && !outer_says_more()))
}

/// Adds the collectives that the host carries out itself. The timeline must have one event for each host record.
pub fn add_of_host(timeline: &mut Timeline, trace: &Trace) {
    let ranges = timeline.host.iter().zip(&trace.host).filter(|(event, _)| event.kind == HostKind::Communication);
    timeline.collectives.extend(ranges.map(|(&HostEvent { span, stack, .. }, record)| Collective {
        stack: Some(stack),
        call_ns: span.start_ns,
        span,
        ..of_record(trace, record)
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
