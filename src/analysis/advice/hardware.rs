//! A GPU's tensor cores and memory.

use rustc_hash::FxHashMap;

use super::blame::Blame;
use super::context::{Accelerator, Subject};
use super::item::Figure::{Bytes, Name, Ns};
use super::item::{Advice, percent, share};
use crate::common::Cover;
use crate::kernels::precision::{data_type, is_narrow};
use crate::kernels::tensor_cores::FIRST_MAJOR_WITH_TENSOR_CORES;
use profile::{Launches, MemoryPool};

const FIRST_MAJOR_WITH_TF32: u32 = 8;
const MIN_SINGLE_PRECISION_SHARE: f64 = 0.05;
/// Beside the time of those in single precision. With more, the model is narrow already, and they are meant.
const MAX_NARROW_SHARE: f64 = 0.1;
const MAX_MEMORY_SHARE: f64 = 0.9;

pub fn advise(subject: &Subject) -> Vec<Advice> {
    let precision = subject.accelerators.iter().filter_map(|used| mixed_precision(subject, used));
    precision.max_by_key(|item| item.saving_ns).into_iter().chain(memory_pressure(subject)).collect()
}

fn mixed_precision(subject: &Subject, used: &Accelerator) -> Option<Advice> {
    let major = Some(used.device.capabilities?.compute_capability[0])
        .filter(|&major| major >= FIRST_MAJOR_WITH_TENSOR_CORES)?;
    let (mut verdicts, mut blame, mut spans) = (FxHashMap::default(), Blame::default(), Vec::new());
    let mut narrow_ns = 0_u64;
    for event in used.work.iter().filter(|event| subject.is_kernel(event)) {
        let row = subject.row(event);
        match *verdicts.entry(event.launches).or_insert_with(|| product(subject, row)) {
            Product::Single => {
                blame.add_work(row, event.charged_ns());
                spans.push(event.span);
            }
            Product::Narrow => narrow_ns = narrow_ns.saturating_add(event.charged_ns()),
            Product::Other => {}
        }
    }
    let products_ns = Cover::from_iter(spans).parts().map(|part| subject.period.cover.within_ns(part)).sum();
    if subject.share(products_ns) < MIN_SINGLE_PRECISION_SHARE || share(narrow_ns, products_ns) > MAX_NARROW_SHARE {
        return None;
    }
    let finding = format!(
        "Matrix products and convolutions in 32-bit floats take {} of the time, and leave the GPU's tensor cores unused.",
        percent(subject.share(products_ns))
    );
    let action = if major >= FIRST_MAJOR_WITH_TF32 && used.device.name.contains("NVIDIA") {
        "Run the model under `torch.autocast`, in 16 bits, or as a smaller step allow TF32, with \
         `torch.set_float32_matmul_precision(\"high\")`. Both round more, so check the results."
    } else {
        "Run the model under `torch.autocast`, in 16 bits. That rounds more, so check the results."
    };
    let item = Advice::new("mixed-precision", finding, action).saving(products_ns);
    let item = item.blaming(blame.culprit(&subject.profile.stacks));
    Some(item.with("fp32_products_ns", Ns(products_ns)).with("period_ns", Ns(subject.period_ns())))
}

#[derive(Clone, Copy)]
enum Product {
    /// In 32 bits, and not on tensor cores.
    Single,
    /// In 16 bits or fewer.
    Narrow,
    Other,
}

fn product(subject: &Subject, row: &Launches) -> Product {
    let inputs = row.operator.and_then(|operator| subject.profile.operators[operator].inputs.as_deref());
    let is_on_tensor_cores = subject.tensor_cores.are_used_by(row.work.name());
    if !is_on_tensor_cores && !subject.tensor_cores.could_serve(row) {
        return Product::Other;
    }
    // A product of narrow tensors may have helpers that name the type of its sums.
    let types = [data_type("", inputs), data_type(row.work.name(), inputs)];
    match types {
        _ if types.iter().flatten().any(|name| is_narrow(name)) => Product::Narrow,
        [None | Some("fp32"), Some("fp32")] if subject.tensor_cores.verdict(row.work.name()) == Some(false) => {
            Product::Single
        }
        _ => Product::Other,
    }
}

fn memory_pressure(subject: &Subject) -> Option<Advice> {
    let peaks = subject.memory_peaks.iter().filter(|peak| peak.pool.device_type != MemoryPool::HOST.device_type);
    let fills = peaks.filter_map(|peak| {
        let ordinal = u32::try_from(peak.pool.device_index).ok()?;
        let device = subject.devices.iter().find(|device| device.ordinal == ordinal)?;
        let memory_bytes = Some(device.capabilities?.memory_bytes).filter(|&bytes| bytes > 0)?;
        Some((share(peak.allocated_bytes, memory_bytes), peak, memory_bytes))
    });
    let (fill, peak, memory_bytes) =
        fills.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|fill| fill.0 > MAX_MEMORY_SHARE)?;
    let finding = format!("At their peak, tensors fill {} of the GPU's memory.", percent(fill));
    let action = if subject.is_training() {
        "For room to spare or for a larger batch, recompute activations instead of keeping them \
         (`torch.utils.checkpoint`). If they have 32 bits, `torch.autocast` halves them."
    } else {
        "A larger input may not fit. Use a smaller batch or a narrower type, unless a server filled it with its cache \
         on purpose."
    };
    let item = Advice::new("memory-pressure", finding, action).with("peak_bytes", Bytes(peak.allocated_bytes));
    Some(item.with("memory_bytes", Bytes(memory_bytes)).with("device", Name(peak.pool.name())))
}
