//! Reduces a pool's totals over time to a bounded number of points.

use serde::Serialize;

use profile::MemoryChange;

const MAX_POINTS: usize = 1000;
/// This limit applies to all curves together, so that a report of many ranks stays small.
const MAX_POINTS_IN_ALL: usize = 50_000;
const POINTS_PER_BUCKET: usize = 5;

#[derive(Clone, Copy, Serialize)]
pub struct Point {
    pub time_ns: u64,
    pub allocated_bytes: u64,
    pub reserved_bytes: Option<u64>,
}

impl Point {
    pub(super) fn after(&MemoryChange { time_ns, allocated_bytes, reserved_bytes, .. }: &MemoryChange) -> Option<Self> {
        Some(Self { time_ns, allocated_bytes: allocated_bytes?, reserved_bytes })
    }
}

/// Makes one of `curves` curves. Each time bucket keeps its extremes and its last point, which holds until the next.
pub fn downsample(changes: &[&MemoryChange], curves: usize) -> Vec<Point> {
    let points: Vec<_> = changes.iter().filter_map(|change| Point::after(change)).collect();
    let max_points = (MAX_POINTS_IN_ALL / curves).clamp(POINTS_PER_BUCKET, MAX_POINTS);
    if points.len() <= max_points {
        return points;
    }
    let (start_ns, end_ns) = (points[0].time_ns, points[points.len() - 1].time_ns);
    let bucket_ns = ((end_ns - start_ns) / (max_points / POINTS_PER_BUCKET) as u64).saturating_add(1);
    let buckets = points.chunk_by(|a, b| (a.time_ns - start_ns) / bucket_ns == (b.time_ns - start_ns) / bucket_ns);
    buckets.flat_map(extremes).collect()
}

fn extremes(bucket: &[Point]) -> impl Iterator<Item = Point> {
    let (allocated, reserved) = (|&at: &usize| bucket[at].allocated_bytes, |&at: &usize| bucket[at].reserved_bytes);
    let all = || 0..bucket.len();
    let kept: [_; POINTS_PER_BUCKET] = [
        all().min_by_key(allocated),
        all().max_by_key(allocated),
        all().min_by_key(reserved),
        all().max_by_key(reserved),
        all().next_back(),
    ];
    std::collections::BTreeSet::from_iter(kept.into_iter().flatten()).into_iter().map(|at| bucket[at])
}
