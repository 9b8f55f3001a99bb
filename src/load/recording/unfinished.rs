//! Loads the work that had not ended when a recording was last written.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::kernel_code::KernelCode;
use super::names::name_text;
use super::rows::Rows;
use format::records::{OperatorCall, Site, Unfinished, UnfinishedWork};
use profile::{Frame, FrameKind, InstructionSamples, Launches, Profile, UnfinishedKind};

/// An operator's call so far, and its row of launches if it is a kernel.
pub type OpenCall = (OperatorCall, Option<u32>);

/// Lists the unfinished work, and adds its operators' time to the totals. Returns their calls, for the timeline.
pub fn add_unfinished(profile: &mut Profile, rows: &mut Rows, code: &mut KernelCode) -> Result<Vec<OpenCall>> {
    let (recording, mut calls) = (rows.recording, Vec::new());
    let mut sites = FxHashSet::default();
    for Unfinished { work, start_ns, elapsed_ns } in recording.still_unfinished() {
        let (mut count, mut bytes, mut number) = (1, None, None);
        let (kind, name, thread, stack) = match work {
            UnfinishedWork::Operator { operator, thread, only_forwards, kernel, .. } => {
                let Some(&index) = rows.operators.get(&operator) else { continue };
                let own_calls = u64::from(!only_forwards);
                let launches = kernel
                    .map(|(site, ns)| add_kernel(profile, rows, site, own_calls, ns, sites.insert(site)))
                    .transpose()?;
                let (duration_ns, is_kernel) = (elapsed_ns, kernel.is_some());
                let call = OperatorCall { operator, thread, start_ns, duration_ns, only_forwards, is_kernel };
                calls.push((call, launches.flatten()));
                let row = &mut profile.operators[index];
                (row.calls, row.host_ns) =
                    (row.calls.saturating_add(own_calls), row.host_ns.saturating_add(elapsed_ns));
                if only_forwards {
                    continue;
                }
                (UnfinishedKind::Operator, row.name.to_string(), thread, row.stack)
            }
            UnfinishedWork::Launches { caller, work, count: launches } => {
                count = launches;
                (UnfinishedKind::Launch, code.work(work).name().into(), caller.thread, rows.stacks.get(caller.stack))
            }
            UnfinishedWork::Collective { caller, name, bytes: size, number: own_number } => {
                (bytes, number) = (size, own_number);
                let name = name_text(recording, name).into();
                (UnfinishedKind::Collective, name, caller.thread, rows.stacks.get(caller.stack))
            }
        };
        let (process, thread) = (rows.process, rows.thread(thread, profile) as usize);
        let row = profile::Unfinished { process, thread, kind, name, stack, count, elapsed_ns, bytes, number };
        profile.unfinished.push(row);
    }
    Ok(calls)
}

/// Gives the call a row of its own under an `[unfinished]` frame, and returns the row's index. Only the first call of a
/// site takes samples, since a file could list one site many times, and each split reads all of the samples.
fn add_kernel(
    profile: &mut Profile,
    rows: &Rows,
    site: Site,
    count: u64,
    device_ns: u64,
    takes_samples: bool,
) -> Result<Option<u32>> {
    let Some(&index) = rows.launches.get(&site) else { return Ok(None) };
    let finished = &mut profile.launches[index as usize];
    let samples = takes_samples.then(|| split_off(&mut finished.samples, device_ns, finished.device_ns));
    let row = Launches {
        stack: profile.stacks.push(Some(finished.stack), Frame::named(Frame::UNFINISHED, FrameKind::Gap))?,
        work: finished.work.clone(),
        count,
        timed: count,
        device_ns,
        samples: samples.unwrap_or_default(),
        pipes: Vec::new(),
        ..*finished
    };
    if (finished.count, finished.device_ns) == (0, 0) {
        *finished = row;
        return Ok(Some(index));
    }
    profile.launches.push(row);
    Ok(Some(profile.launches.len() as u32 - 1))
}

/// Moves a share of the samples to the result, in proportion to time. The calls from one site have common samples.
fn split_off(samples: &mut Vec<InstructionSamples>, taken_ns: u64, kept_ns: u64) -> Vec<InstructionSamples> {
    let (whole_ns, mut remainder) = ((u128::from(taken_ns) + u128::from(kept_ns)).max(1), 0);
    let mut take = |count: &mut u64| {
        let share = u128::from(*count) * u128::from(taken_ns) + remainder;
        remainder = share % whole_ns;
        *count -= (share / whole_ns) as u64;
        (share / whole_ns) as u64
    };
    let mut taken = Vec::from_iter(samples.iter_mut().map(|InstructionSamples { instruction, count, stalls }| {
        let stalls = stalls
            .as_mut()
            .map(|stalls| stalls.iter_mut().map(|(reason, count)| (reason.clone(), take(count))).collect());
        InstructionSamples { instruction: instruction.clone(), count: take(count), stalls }
    }));
    let has_any = |it: &InstructionSamples| it.count > 0 || it.stalls.iter().flatten().any(|&(_, count)| count > 0);
    taken.retain(has_any);
    samples.retain(has_any);
    taken
}

#[cfg(test)]
mod tests {
    use crate::load_from_memory;
    use format::reader::Recording;
    use format::records::*;
    use format::writer::DefinitionBlock;

    #[test]
    fn an_operator_that_a_torn_flush_has_both_listed_and_counted_counts_once() {
        let (operator, thread, mut bytes) = (OperatorId(0), ThreadId(1), Vec::new());
        let definition = Operator { parent: None, name: None, inputs: None, called_by: StackId(2), backward: None };
        encode(&definition.into_definition(), &mut bytes);
        let definitions = [DefinitionBlock { first: 0, bytes: bytes.into() }];
        let loaded = |count, ns| {
            let totals = vec![(Key::Operators { operator, thread }, Sums { count, timed: count, ns, bytes: 0 })];
            let mut recording = Recording::in_memory(Process::default(), &definitions, totals);
            let work =
                UnfinishedWork::Operator { operator, thread, only_forwards: false, kernel: None, finished_ns: 10 };
            recording.unfinished.push(Unfinished { work, start_ns: 20, elapsed_ns: 500 });
            let profile = load_from_memory(&recording).unwrap();
            (profile.operators[0].calls, profile.operators[0].host_ns, profile.unfinished.len())
        };
        assert_eq!([loaded(1, 10), loaded(2, 610)], [(2, 510, 1), (2, 610, 0)]);
    }
}
