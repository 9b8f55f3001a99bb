//! Reads an interpreter whose frames, code objects and strings are garbage.

use proptest::prelude::*;

use super::super::frames::MAX_FRAMES;
use super::super::layout::Layout;
use super::release::{Collector, Liveness, Offsets, Tid, before_3_13};
use super::*;

const TID: u32 = 7;
/// The runtime, the interpreter and the thread state begin at these words, and garbage follows.
const PLACES: [usize; 4] = [0, 128, 256, 320];
const CODE_TYPE_AVMA: u64 = 0x7000;

/// Most words point into the garbage, so that chains are long and have cycles.
fn garbage_word(seed: u64, start_avma: u64, words: u64) -> u64 {
    let value = seed >> 4;
    match seed % 16 {
        0..=7 => start_avma + 8 * (value % words),
        8 | 9 => CODE_TYPE_AVMA,
        10 => 0,
        11 => value % 256,
        12 => u64::MAX - value % 64,
        13 => 1 << (value % 64),
        _ => seed,
    }
}

proptest! {
    #[test]
    fn garbage_gives_a_bounded_stack(build in 0..Layout::ALL.len(), seeds in prop::collection::vec(any::<u64>(), 512)) {
        let (layout, version) = (Layout::ALL[build], [0x030a_00f0, 0x030b_04f0, 0x030c_00f0][build.min(2)]);
        let offsets = before_3_13(version, Some(0)).unwrap();
        let liveness = if build > 4 { Liveness::Code } else { offsets.liveness };
        let collector = [
            offsets.collector,
            Collector::Attached { thread_attachment: 40, interpreter_gc: 112 },
            Collector::Frame { interpreter_frame: 320 },
        ][seeds[0] as usize % 3];
        let offsets = Offsets { tid: Tid::Native { thread_native_id: 144 }, liveness, collector, ..offsets };
        let mut words = vec![0; PLACES[3] + seeds.len()];
        let [runtime, interpreter, state, garbage] = PLACES.map(|place| words[place..].as_ptr().expose_provenance() as u64);
        let name = String::new();
        let release = Release { name, layout, offsets, runtime_avma: runtime, code_type_avma: CODE_TYPE_AVMA };
        let (mut reader, memory) = (RemoteInterpreter::new(0, release), ProcessMemory { tid: std::process::id() });
        for turn in 0..32 {
            let seeds = seeds.iter().cycle().skip(turn);
            words.iter_mut().zip(seeds).for_each(|(word, &seed)| *word = garbage_word(seed, garbage, 512));
            for (avma, value) in [
                (runtime + offsets.runtime_interpreters, interpreter),
                (interpreter + offsets.interpreter_next, 0),
                (interpreter + offsets.interpreter_runtime.unwrap(), runtime),
                (interpreter + offsets.interpreter_threads, state),
                (state + 16, interpreter),
                (state + 144, TID.into()),
            ] {
                words[(avma - runtime) as usize / 8] = value;
            }
            std::hint::black_box(&mut words);
            let stack = reader.read(memory, TID);
            prop_assert_eq!(stack.context_avma, state + layout.thread_context);
            prop_assert!(stack.frames.len() <= MAX_FRAMES);
            stack.footprint.iter().for_each(|footprint| _ = reader.is_at(footprint, memory));
            let gil_avma = reader.threads.interpreters[0].gil_avma;
            prop_assert!(reader.gil_holder(memory, gil_avma.wrapping_add(40)).is_some());
        }
    }
}
