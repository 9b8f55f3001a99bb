//! Finds the definitions that a record refers to.

use super::*;

pub trait References {
    /// Calls `visit` with the number of each definition. `visit` may change the number.
    fn visit(&mut self, visit: &mut impl FnMut(&mut u32));
}

impl<T: References> References for Option<T> {
    fn visit(&mut self, visit: &mut impl FnMut(&mut u32)) {
        self.iter_mut().for_each(|record| record.visit(visit));
    }
}

/// Implements the trait from patterns and the ids that they bind. A new variant does not compile until it is listed.
macro_rules! references {
    ($($record:ident { $($pattern:pat => [$($field:ident),*],)* })*) => {$(
        impl References for $record {
            fn visit(&mut self, visit: &mut impl FnMut(&mut u32)) {
                match self {
                    $($pattern => { $($field.visit(visit);)* })*
                }
            }
        }
    )*};
}

references! {
    Definition {
        Self::Stack(Stack { caller, frame }) => [caller, frame],
        Self::Stream(Stream { device, ordinal: _ }) => [device],
        Self::Work(work) => [work],
        Self::Range(Range { parent, name, opened_by }) => [parent, name, opened_by],
        Self::Function(Function { name, image, .. }) => [name, image],
        Self::DeviceCapabilities(DeviceCapabilities(device, _)) => [device],
        Self::Operator(Operator { parent, name, inputs, called_by, backward }) => [parent, name, inputs, called_by, backward],
        Self::GeneratedCall(GeneratedCall { file, .. }) => [file],
        Self::PythonFile(PythonFile { path, .. }) => [path],
        Self::NotebookCell(NotebookCell { path, name }) => [path, name],
        Self::RangeSite(RangeSite { range, operator, closed_by }) => [range, operator, closed_by],
        Self::Name(_) | Self::Module(_) | Self::Thread(_) | Self::Device(_) | Self::Source(_) | Self::Image(_) => [],
        Self::Note(_) | Self::Shape(_) | Self::DescribedInstruction(_) | Self::Inputs(_) | Self::Rank(_) => [],
        Self::FrameworkRank(_) | Self::ProgramStart(_) | Self::CpuQuota(_) => [],
        Self::ModuleInstance(ModuleInstance { caller, class, path }) => [caller, class, path],
        Self::Compilation(Compilation { stack, .. }) => [stack],
        Self::InputShapes(_) => [],
        Self::SampledProcess(SampledProcess { parent, .. }) => [parent],
        Self::SampledThread(SampledThread { process, .. }) => [process],
    }
    Frame {
        Self::Native { module, .. } => [module],
        Self::RuntimeCall(name) | Self::ModuleCall(name) | Self::Scope(name) | Self::Linux(name) => [name],
        Self::InModule(module) => [module],
        Self::InRange(range) => [range],
        Self::Origin(_, stack) => [stack],
        Self::Python { function, file, .. } => [function, file],
        Self::InOperator(operator) => [operator],
        Self::Truncated | Self::Guessed | Self::Merged | Self::UnknownCaller | Self::Wait(_) | Self::Mark(_) => [],
        Self::FirstOfCalls(_) => [],
    }
    Backward {
        Self::Of(operator) => [operator],
        Self::StartedBy(stack) => [stack],
    }
    Work {
        Self::Kernel { name, source } => [name, source],
        Self::Transfer(_) => [],
        Self::CompiledKernel { name, image, .. } => [name, image],
        Self::DescribedKernel { name, file } => [name, file],
        Self::Operator(operator) => [operator],
        Self::KernelOnCore { name, core } => [name, core],
    }
    Caller {
        Self { stack, thread } => [stack, thread],
    }
    Site {
        Self { caller, stream, work } => [caller, stream, work],
    }
    CodeLocation {
        Self::Image { image, .. } => [image],
        Self::Library { module, .. } => [module],
        Self::Function { function, .. } => [function],
        Self::Described(instruction) => [instruction],
    }
    SampleKind {
        Self::Time | Self::Cycles => [],
        Self::Stall(reason) => [reason],
        Self::State { stall } => [stall],
    }
    UnfinishedWork {
        Self::Operator { operator, thread, kernel: Some((site, _)), .. } => [operator, thread, site],
        Self::Operator { operator, thread, kernel: None, .. } => [operator, thread],
        Self::Launches { caller, work, .. } => [caller, work],
        Self::Collective { caller, name, .. } => [caller, name],
    }
    ThreadState {
        Self { thread, stack, gil_holder: Some((holder, holders_stack)) } => [thread, stack, holder, holders_stack],
        Self { thread, stack, gil_holder: None } => [thread, stack],
    }
    Key {
        Self::Wall(state) | Self::Cpu(state) | Self::Queued(state) => [state],
        Self::Launches(site) | Self::SampledUntimed(site) | Self::Overlapped(site) | Self::Variance(site) => [site],
        Self::Scaling(_) => [],
        Self::ModuleCalls(module) => [module],
        Self::Compilations(compilation) => [compilation],
        Self::Waits(caller) => [caller],
        Self::Samples { site, location, kind } => [site, location, kind],
        Self::Unreported { caller, work } => [caller, work],
        Self::Shapes { device, work, shape } => [device, work, shape],
        Self::Operators { operator, thread } => [operator, thread],
        Self::Allocations(_, operator) | Self::Frees(_, operator) => [operator],
        Self::Calls(name) | Self::ShortestCall(name) | Self::LongestCall(name) => [name],
        Self::Loss(_) | Self::PeakAllocated(_) | Self::PeakReserved(_) | Self::Throttled | Self::SamplerCpu => [],
    }
}
