//! Decides which kernels exchange data between devices: by their names, or else by the operator that launched them.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Collective, CollectiveNumber, FrameKind, Kernel, Launches, Profile, StackId, Stacks, Work};

/// Lists the phrases that name each collective. A phrase that contains another comes before it.
const COLLECTIVES: [(&str, &[&str]); 5] = [
    ("all_reduce", &["all reduce", "allreduce", "cross device reduce", "quick reduce", "quickreduce"]),
    ("all_gather", &["all gather", "allgather", "allgatherv"]),
    ("reduce_scatter", &["reduce scatter", "reducescatter"]),
    ("all_to_all", &["all to all", "alltoall", "alltoallv", "all 2 all", "a 2 a", "ep dispatch", "ep combine"]),
    ("send_recv", &["send recv", "sendrecv"]),
];
/// These words mean a collective only in a communication library, since a local tensor is gathered or reduced too.
const ROOTED: [&str; 8] = ["broadcast", "barrier", "reduce", "gather", "scatter", "recv", "send", "signal"];
/// A word that starts with one of these names a library whose kernels all communicate.
const LIBRARIES: [&str; 11] =
    ["nccl", "rccl", "msccl", "xccl", "oneccl", "hccl", "lccl", "nvshmem", "rocshmem", "userbuffers", "kuserbuffers"];
/// These phrases mark a compute kernel, whatever else its name says. DeepEP's `layout` only counts tokens, and Inductor
/// names a kernel after all the operators around it.
const COMPUTING: [&str; 9] =
    ["gemm", "matmul", "layout", "at native", "triton poi", "triton red", "triton per", "triton tem", "triton for"];

/// These mark a kernel that works on its own device, although it is in a collective's namespace or operator.
const LOCAL_WORK: [&str; 8] = ["norm", "quant", "local", "gemm", "nvjet", "cijk", "cutlass", "xmma"];

const SEND_RECV: &str = "send_recv";
/// Lists the normalised names of collectives. A name that contains another comes before it.
const NAMES: [&str; 11] = [
    "all_reduce",
    "all_gather",
    "all_to_all",
    "reduce_scatter",
    "broadcast",
    "barrier",
    SEND_RECV,
    "reduce",
    "gather",
    "scatter",
    "recv",
];

/// The lower-case words of a function's qualified name, without its template arguments and its parameters.
struct Words(String);

impl Words {
    fn of(name: &str) -> Self {
        let (mut words, mut parentheses, mut angles) = (String::from(" "), 0_usize, 0_usize);
        let mut previous = ' ';
        for (letter, next) in name.chars().zip(name.chars().skip(1).chain([' '])) {
            match letter {
                '(' => parentheses += 1,
                ')' => parentheses = parentheses.saturating_sub(1),
                '<' if parentheses == 0 => angles += 1,
                '>' if parentheses == 0 => angles = angles.saturating_sub(1),
                _ => {}
            }
            let letter = if letter.is_ascii_alphanumeric() && parentheses + angles == 0 { letter } else { ' ' };
            let begins_word = (letter.is_ascii_uppercase()
                && (previous.is_ascii_lowercase() || next.is_ascii_lowercase()))
                || letter.is_ascii_digit() != previous.is_ascii_digit();
            if (begins_word || letter == ' ') && !words.ends_with(' ') {
                words.push(' ');
            }
            words.extend((letter != ' ').then(|| letter.to_ascii_lowercase()));
            previous = letter;
        }
        Self(words + " ")
    }

    fn has(&self, phrase: &str) -> bool {
        self.0.contains(&format!(" {phrase} "))
    }

    fn collective(&self) -> Option<&'static str> {
        COLLECTIVES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| self.has(phrase))).map(|&(name, _)| name)
    }

    fn rooted(&self) -> Option<&'static str> {
        ROOTED.into_iter().find(|word| self.has(word))
    }

    fn names_library(&self) -> bool {
        LIBRARIES.iter().any(|library| self.0.contains(&format!(" {library}")))
            || ["hcom", "deep ep", "pcie ipc", "mori shmem"].iter().any(|library| self.has(library))
    }

    fn computes(&self) -> bool {
        COMPUTING.iter().any(|phrase| self.has(phrase))
    }

    fn works_locally(&self) -> bool {
        LOCAL_WORK.iter().any(|word| self.0.contains(word))
    }

    /// Returns the words of the function's own name, without its namespaces.
    fn of_function(name: &str) -> Self {
        let name = name.replace("(anonymous namespace)", "");
        Self::of(name.split(['<', '(']).next().and_then(|name| name.rsplit("::").next()).unwrap_or_default())
    }
}

fn is_named_as_communication(name: &str) -> bool {
    let words = Words::of(name);
    let only_helps = || {
        let own = Words::of_function(name);
        own.works_locally() && own.collective().is_none()
    };
    !words.computes() && (words.names_library() || (words.collective().is_some() && !only_helps()))
}

impl Kernel {
    pub fn new(name: String, file: &str) -> Self {
        // PyTorch's CPU operators only hand a collective to gloo, and gloo's range holds its time.
        let communicates = file != Self::CPU_FILE && is_named_as_communication(&name);
        Self { name, file: file.into(), communicates, ..Self::default() }
    }

    pub fn is_communication(&self) -> bool {
        self.communicates || self.core_type.as_deref() == Some(Self::COMMUNICATION_CORE)
    }
}

impl Collective {
    /// Returns the collective that a kernel's name implies, such as `all_reduce`. DeepEP has `dispatch` and `combine`.
    pub fn name_of_kernel(kernel: &str) -> String {
        let words = Words::of(kernel);
        let stage = ["dispatch", "combine"].into_iter().find(|stage| words.has("deep ep") && words.has(stage));
        words.collective().or(stage).or(words.rooted()).unwrap_or(kernel).into()
    }

    /// Normalises a library's name for a collective, so that `AllReduce` becomes `all_reduce`.
    pub fn plain_name(name: &str) -> String {
        let letters = |name: &str| name.replace('_', "").to_ascii_lowercase();
        let spelled = letters(name);
        NAMES.into_iter().find(|known| spelled.contains(&letters(known))).unwrap_or(name).into()
    }

    /// Returns the collective's name for a range such as `gloo:all_reduce`.
    pub fn name_of_range(range: &str) -> String {
        Self::plain_name(range.split_once(':').map_or(range, |(_, name)| name))
    }

    /// Renames a batch of sends and receives, whose ranks need not call it together. `coalesced` may be such a batch.
    pub fn name_with_kernel(name: String, kernel: &str) -> String {
        match &*name {
            "batch_op_issue" => SEND_RECV.into(),
            "coalesced" if Self::name_of_kernel(kernel) == SEND_RECV => SEND_RECV.into(),
            _ => name,
        }
    }
}

/// Returns the collective that an operator or range stands for, as `c10d::broadcast_` or `_C_custom_ar::all_reduce` do.
fn collective_of_launcher(name: &str) -> Option<&'static str> {
    let words = Words::of(name);
    let is_of_library = words.names_library() || ["c 10 d", "symm mem"].iter().any(|library| words.has(library));
    words.collective().or(words.rooted().filter(|_| is_of_library)).filter(|_| !words.computes())
}

/// Returns the innermost operator or range, except `record_param_comms`, which only describes the collective around it.
fn launcher(stacks: &Stacks, stack: StackId) -> Option<&str> {
    let annotations = stacks.leaf_to_root(stack).filter(|frame| frame.kind == FrameKind::Annotation);
    annotations.map(|frame| &*frame.name).find(|&name| name != "record_param_comms")
}

fn unclassified(row: &Launches) -> Option<&Kernel> {
    let Work::Kernel(kernel) = &row.work else { return None };
    Some(&**kernel).filter(|it| !it.is_communication() && it.core_type.is_none() && it.file != Kernel::CPU_FILE)
}

impl Profile {
    /// Marks a kernel with an uninformative name as communication if only collectives launch it. It passes over a
    /// collective that has a known communication kernel, because its other kernels only pack data.
    pub fn mark_communication_by_launcher(&mut self) {
        let mut collectives = FxHashMap::default();
        let mut launchers = FxHashMap::default();
        let mut launcher_of = |row: &Launches| {
            let name = (*launchers.entry(row.stack).or_insert_with(|| launcher(&self.stacks, row.stack)))?;
            Some((name, (*collectives.entry(name).or_insert_with(|| collective_of_launcher(name)))?))
        };
        let communicates = |row: &&Launches| matches!(&row.work, Work::Kernel(kernel) if kernel.is_communication());
        let around = self.launches.iter().filter(communicates).flat_map(|row| self.stacks.leaf_to_root(row.stack));
        let served = FxHashSet::from_iter(around.map(|frame| &*frame.name));
        let mut verdicts = FxHashMap::<&str, Option<&str>>::default();
        for (row, kernel) in self.launches.iter().filter_map(|row| Some((row, unclassified(row)?))) {
            match launcher_of(row) {
                Some(launcher) if !served.contains(launcher.0) => {
                    verdicts.entry(&kernel.name).or_insert_with(|| Some(launcher.1));
                }
                // A launch from a graph's replay has no operator, so it is no evidence either way.
                None if row.operator.is_none() => {}
                _ => _ = verdicts.insert(&kernel.name, None),
            }
        }
        let found = verdicts.into_iter().filter_map(|(kernel, collective)| Some((kernel, collective?)));
        let found = found.filter(|(kernel, _)| {
            let words = Words::of(kernel);
            !words.computes() && !words.works_locally()
        });
        self.mark_communication(&found.map(|(kernel, collective)| (kernel.into(), collective.into())).collect());
    }

    /// Marks kernels as communication. `collectives` maps each kernel's name to the name of its collective.
    pub fn mark_communication(&mut self, collectives: &FxHashMap<String, String>) {
        if collectives.is_empty() {
            return;
        }
        let names = Vec::from_iter(self.launches.iter().map(|row| match &row.work {
            Work::Kernel(kernel) if !kernel.is_communication() => collectives.get_key_value(&kernel.name),
            _ => None,
        }));
        // Collectives are numbered from the recording's start, so those that the timeline dropped must be counted.
        let mut dropped = FxHashMap::<_, u64>::default();
        for (row, &(kernel, _)) in
            self.launches.iter().zip(&names).filter_map(|(row, name)| Some((row, name.as_ref()?)))
        {
            let count = dropped.entry((row.process, kernel)).or_default();
            *count = count.saturating_add(row.timed);
        }
        for (index, process) in self.processes.iter_mut().enumerate() {
            let timeline = &mut process.timeline;
            let events = timeline.work.iter().filter_map(|event| Some((event, names[event.launches as usize]?)));
            for (_, (kernel, _)) in events.clone() {
                dropped.entry((index, kernel)).and_modify(|count| *count = count.saturating_sub(1));
            }
            timeline.collectives.extend(events.map(|(event, (kernel, name))| {
                let count = dropped.entry((index, kernel)).or_default();
                let number = CollectiveNumber::InRecording(std::mem::replace(count, count.saturating_add(1)));
                Collective {
                    name: name.clone(),
                    stack: event.submit_ns.map(|_| self.launches[event.launches as usize].stack),
                    call_ns: event.submit_ns.unwrap_or(event.span.start_ns),
                    span: event.span,
                    number: process.complete.map(|_| number),
                    ..Collective::default()
                }
            }));
            timeline.collectives.sort_by_key(|collective| collective.call_ns);
        }
        let works = self.launches.iter_mut().map(|row| &mut row.work);
        for work in works.chain(self.shapes.iter_mut().map(|row| &mut row.work)) {
            if let Work::Kernel(kernel) = work
                && collectives.contains_key(&kernel.name)
            {
                Arc::make_mut(kernel).communicates = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_known_by_what_their_names_mean() {
        for line in include_str!("../../tests/fixtures/collective-names.txt").lines() {
            let (expected, name) = line.split_once(' ').unwrap();
            let communicates = Kernel::new(name.into(), Kernel::UNKNOWN_FILE).is_communication();
            let found = Some(Collective::name_of_kernel(name)).filter(|_| communicates);
            assert_eq!(
                found.as_deref().map_or("-", |found| if found == name { "other" } else { found }),
                expected,
                "{name}"
            );
        }
    }
}
