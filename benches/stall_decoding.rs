//! How many of an Intel GPU's stall records one core counts in a second, in buffers as large as a drain's.

use std::hint::black_box;
use std::time::Instant;

use eu_stall::records::{Histogram, Layout, RECORD_BYTES};
use xxhash_rust::xxh3::xxh3_128;

/// All that the rings of 64 cores hold.
const DRAIN_RECORDS: u32 = 64 * 8192;
const ROUNDS: usize = 30;
/// Student's t for a 95% interval over that many.
const T_95: f64 = 2.045;

/// With random counts, at random ones of that many instructions.
fn records(instructions: u32) -> Vec<[u8; RECORD_BYTES]> {
    let record = |number: u32| {
        let noise = xxh3_128(&number.to_le_bytes());
        let mut record = [0; RECORD_BYTES];
        record[..16].copy_from_slice(&(noise << 29 | ((noise >> 96) % u128::from(instructions) * 2)).to_le_bytes());
        record
    };
    (0..DRAIN_RECORDS).map(record).collect()
}

fn main() {
    for layout in [Layout::Pvc, Layout::Xe2] {
        for instructions in [100, 10_000, 100_000] {
            let records = records(instructions);
            let rates = [(); ROUNDS].map(|()| {
                let (mut histogram, began) = (Histogram::default(), Instant::now());
                layout.count(black_box(&records), &mut histogram);
                assert!(black_box(histogram).len() as u32 > instructions * 9 / 10);
                f64::from(DRAIN_RECORDS) / began.elapsed().as_secs_f64() / 1e6
            });
            let mean = rates.iter().sum::<f64>() / ROUNDS as f64;
            let variance = rates.iter().map(|rate| (rate - mean).powi(2)).sum::<f64>() / (ROUNDS - 1) as f64;
            let margin = T_95 * (variance / ROUNDS as f64).sqrt();
            println!("{layout:?}, {instructions} instructions: {mean:.0} ± {margin:.0} million records a second");
        }
    }
}
