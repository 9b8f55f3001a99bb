//! What to change, each with its evidence. `docs/advice.md` has every rule's trigger and bound.

mod blame;
mod context;
mod cores;
mod distributed;
mod hardware;
mod idleness;
mod item;
mod late_rank;
mod samples;
mod small_work;
mod starvation;
mod waits;

use std::cmp::Reverse;

use indexmap::IndexMap;

use self::context::{Subject, subjects};
pub use self::item::{Advice, Figure, Marks};
use crate::distributed::Distributed;
use crate::kernels::tensor_cores::TensorCores;
use crate::study::Study;

const MAX_ITEMS_OF_A_RULE: usize = 3;
/// Those about the most time first. `None` if the selection leaves out work from between the rest.
pub fn advice(study: &Study) -> Option<Vec<Advice>> {
    if study.selection.narrows_work() {
        return None;
    }
    let tensor_cores = TensorCores::of(&study.profile);
    let run = Distributed::of(study);
    let subjects = subjects(study, &tensor_cores, run.as_ref().map_or(&[], |run| &run.ranks));
    let mut items: Vec<_> = subjects.flat_map(|subject| of_process(&subject)).collect();
    if let Some(late) = run.as_ref().and_then(|run| late_rank::advise(study, run)) {
        let is_waiting = |item: &Advice| item.process != late.process && item.is_explained_by(&[&late]);
        items.retain(|item| !is_waiting(item));
        items.push(late);
    }
    items.sort_by_key(|item| Reverse(item.time_ns()));

    // Ranks run side by side, so their savings do not add up: the worst speaks for all.
    let mut distinct = IndexMap::<_, Advice>::new();
    for item in items {
        distinct.entry((item.rule, item.topic.clone())).and_modify(|worst| worst.processes += 1).or_insert(item);
    }
    let mut counts = IndexMap::<_, usize>::new();
    let is_among_the_first =
        |item: &Advice| *counts.entry(item.rule).and_modify(|count| *count += 1).or_insert(1) <= MAX_ITEMS_OF_A_RULE;
    Some(distinct.into_values().filter(is_among_the_first).collect())
}

fn of_process(subject: &Subject) -> Vec<Advice> {
    let of_gaps = [starvation::advise, idleness::advise, small_work::advise, waits::advise, distributed::advise];
    let of_gaps = of_gaps.into_iter().filter(|_| subject.gaps_are_telling());
    let families = of_gaps.chain([hardware::advise, samples::advise, cores::advise]);
    let items: Vec<_> = families.flat_map(|advise| advise(subject)).collect();
    let all = Vec::from_iter(&items);
    let are_needed: Vec<_> = items.iter().map(|item| !item.is_explained_by(&all)).collect();
    let items = items.into_iter().zip(are_needed).filter_map(|(item, is_needed)| is_needed.then_some(item));
    let saving_share = |item: &Advice| item.saving_ns.filter(|_| subject.period_ns() > 0).map(|ns| subject.share(ns));
    items.map(|item| Advice { process: subject.process, saving_share: saving_share(&item), ..item }).collect()
}
