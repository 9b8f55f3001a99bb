//! What a trace says of exchanges between ranks.

use super::fields::Arguments;
use super::trace::{HostCategory, HostRecord, Trace};
use crate::load::collectives::{name_of_range, plain_name};
use crate::profile::{Collective, HostKind, Input, Timeline};

#[derive(Clone)]
pub struct Exchange {
    pub name: String,
    pub group: Option<String>,
    pub bytes: Option<u64>,
}

impl Exchange {
    /// Those of a kernel, or of `record_param_comms`.
    pub fn of_arguments(arguments: &Arguments) -> Option<Self> {
        let sizes = arguments.elements.whole::<u64>().zip(element_bytes(arguments.element_type.word()));
        Some(Self {
            name: plain_name(&arguments.collective.given()?.text()),
            group: arguments.group.given().map(|group| group.text().into()),
            bytes: sizes.and_then(|(elements, bytes)| elements.checked_mul(bytes)),
        })
    }

    /// A range such as `nccl:all_reduce` has the tensors as its inputs.
    pub fn of_record(trace: &Trace, record: &HostRecord) -> Self {
        let (details, name) = (&trace.details[record.details], &trace.names[record.name]);
        details.exchange.as_deref().cloned().unwrap_or_else(|| {
            let inputs = details.inputs.map(|inputs| &trace.inputs[inputs].0).filter(|inputs| !inputs.is_empty());
            let add = |sum: u64, input| sum.checked_add(tensor_bytes(input)?);
            Self {
                name: name_of_range(name),
                group: None,
                bytes: inputs.and_then(|inputs| inputs.iter().try_fold(0, add)),
            }
        })
    }

    pub fn of_kernel(name: &str) -> Self {
        Self { name: plain_name(name), group: None, bytes: None }
    }
}

/// `outer` is the event around it that does. Arguments say more than the range inside them.
pub fn describes_exchange(trace: &Trace, record: &HostRecord, outer: Option<u32>) -> bool {
    let has_arguments = |record: &HostRecord| trace.details[record.details].exchange.is_some();
    let outer_says_more = || outer.is_some_and(|outer| has_arguments(&trace.host[outer as usize]));
    record.category != HostCategory::Python
        && (has_arguments(record) || (trace.names[record.name].starts_with("nccl:") && !outer_says_more()))
}

/// Those that the host carries out itself. The timeline must have one event for each host record.
pub fn add_of_host(timeline: &mut Timeline, trace: &Trace) {
    let ranges = timeline.host.iter().zip(&trace.host).filter(|(event, _)| event.kind == HostKind::Communication);
    timeline.collectives.extend(ranges.map(|(event, record)| {
        let Exchange { name, group, bytes } = Exchange::of_record(trace, record);
        Collective { name, group, bytes, stack: Some(event.stack), call_ns: event.span.start_ns, span: event.span }
    }));
}

fn tensor_bytes(input: &Input) -> Option<u64> {
    let times = |bytes: u64, &length: &i64| bytes.checked_mul(length.try_into().ok()?);
    input.shape.iter().try_fold(element_bytes(&input.type_name)?, times)
}

/// By PyTorch's name for the type, or C++'s.
fn element_bytes(type_name: &str) -> Option<u64> {
    Some(match &*type_name.trim_start_matches("c10::").to_ascii_lowercase() {
        "bool" | "byte" | "char" | "signed char" | "unsigned char" => 1,
        name if name.starts_with("float8") => 1,
        "half" | "bfloat16" | "short" | "short int" | "uint16" | "short unsigned int" => 2,
        "float" | "int" | "uint32" | "unsigned int" => 4,
        "double" | "long" | "long int" | "long long" | "uint64" | "long unsigned int" => 8,
        "complexfloat" | "complex<float>" => 8,
        "complexdouble" | "complex<double>" => 16,
        _ => return None,
    })
}
