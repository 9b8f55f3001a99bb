//! The memo, on stacks of plain words.

use proptest::prelude::*;

use crate::memo::{Inputs, Key, Memo};
use crate::unwind::Memory;
use crate::window::{StackWindow, Tracked};
use crate::witness::Witness;

const KEY: Key = Key { sp: 0x1000, label: 0, base: 0 };

fn with_window<T>(words: &[u64], work: impl FnOnce(&StackWindow) -> T) -> T {
    let avma = words.as_ptr_range();
    // SAFETY: the words outlive the window.
    work(&unsafe { StackWindow::live(avma.start as u64..avma.end as u64) })
}

/// Stands in for an unwind: each word that it reads says how far away the next one is, and 0 is the root.
fn unwind(words: &[u64]) -> (Vec<u64>, Inputs) {
    with_window(words, |window| {
        let (mut stack, mut avma, mut frames) = (Tracked::new(window), words.as_ptr() as u64, Vec::new());
        while let Some(word) = stack.word(avma).filter(|&word| word != 0) {
            frames.push(word);
            avma += 8 * word;
        }
        (frames, Inputs { checks: stack.checks, witnesses: Vec::new() })
    })
}

fn recall<T: Copy>(memo: &mut Memo<T>, key: Key, words: &[u64]) -> Option<T> {
    with_window(words, |window| memo.recall(key, window, None))
}

proptest! {
    #[test]
    fn a_stack_is_recalled_exactly_if_it_unwinds_like_an_earlier_one(
        stacks in prop::collection::vec(prop::collection::vec(0..4_u64, 6), 1..200)
    ) {
        let (mut memo, mut seen) = (Memo::default(), Vec::new());
        for mut words in stacks {
            words.extend([0; 3]);
            let (frames, inputs) = unwind(&words);
            let earlier = seen.iter().position(|known| *known == frames);
            prop_assert_eq!(recall(&mut memo, KEY, &words), earlier);
            if earlier.is_none() {
                memo.remember(KEY, &inputs, seen.len());
                seen.push(frames);
            }
        }
    }
}

#[test]
fn the_key_and_the_extent_of_the_stack_must_match_too() {
    let (mut memo, words) = (Memo::default(), [2, 9, 0]);
    memo.remember(KEY, &unwind(&words).1, 'a');
    assert_eq!(recall(&mut memo, KEY, &words), Some('a'));
    assert_eq!(recall(&mut memo, Key { sp: 0x2000, ..KEY }, &words), None);
    assert_eq!(recall(&mut memo, Key { label: 1, ..KEY }, &words), None);
    assert_eq!(recall(&mut memo, KEY, &words[..2]), None);
}

#[test]
fn a_witness_that_fails_empties_the_memo() {
    let mut memo = Memo::default();
    memo.remember(KEY, &unwind(&[0]).1, 'a');
    memo.remember(KEY, &Inputs { witnesses: vec![Witness::UnloadCount(u64::MAX)], ..unwind(&[1, 0]).1 }, 'b');
    assert_eq!(recall(&mut memo, KEY, &[0]), Some('a'));
    assert_eq!(recall(&mut memo, KEY, &[1, 0]), None);
    assert_eq!(recall(&mut memo, KEY, &[0]), None);
}

#[test]
fn an_unwind_that_contradicts_the_tree_replaces_it() {
    let mut memo = Memo::default();
    memo.remember(KEY, &unwind(&[1, 0]).1, 'a');
    let mut shorter = unwind(&[1, 0]).1;
    shorter.checks.pop();
    memo.remember(KEY, &shorter, 'b');
    assert_eq!([recall(&mut memo, KEY, &[1, 0]), recall(&mut memo, KEY, &[1, 5])], [Some('b'); 2]);
}
