//! HCCL's exchanges between ranks.

use std::cell::Cell;

use super::api::{Handle, Pointer, SUCCESS, Status};
use super::submit::{Request, What, submit, without_work};
use crate::capture::backends::hook::hooks;

/// Inside a group, the exchanges are only noted, and its end submits them all.
#[derive(Clone, Copy)]
struct Group {
    depth: u32,
    stream: Option<Handle>,
    bytes: u64,
}

const NO_GROUP: Group = Group { depth: 0, stream: None, bytes: 0 };

thread_local! {
    static GROUP: Cell<Group> = const { Cell::new(NO_GROUP) };
}

/// 0 for a type that we do not know.
pub fn bytes_of(count: u64, element_type: u32) -> u64 {
    const BYTES: [u8; 18] = [1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2, 16, 0, 1, 1, 1, 1];
    count.saturating_mul(BYTES.get(element_type as usize).map_or(0, |&bytes| bytes.into()))
}

/// `bytes` is 0 where the arguments do not give one size.
fn exchange(stream: Handle, api: &'static str, bytes: u64, next: impl FnOnce() -> Status) -> Status {
    let group = GROUP.get();
    if group.depth == 0 {
        return submit(Request::on(stream, api, What::Collective(bytes)), next);
    }
    let status = without_work(api, next);
    if status == SUCCESS {
        GROUP.set(Group { stream: group.stream.or(Some(stream)), bytes: group.bytes.saturating_add(bytes), ..group });
    }
    status
}

hooks! {
    HOOKS, |next, api|

    fn HcclGroupStart() {
        let (status, group) = (without_work(api, next), GROUP.get());
        GROUP.set(Group { depth: group.depth + u32::from(status == SUCCESS), ..group });
        status
    }

    fn HcclGroupEnd() {
        let group = GROUP.get();
        GROUP.set(if group.depth > 1 { Group { depth: group.depth - 1, ..group } } else { NO_GROUP });
        match group.stream.filter(|_| group.depth == 1) {
            Some(stream) => exchange(stream, api, group.bytes, next),
            None => without_work(api, next),
        }
    }

    fn HcclAllReduce(from: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(from, to, count, kind, operation, ranks, stream))
    }

    fn HcclReduceScatter(from: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(from, to, count, kind, operation, ranks, stream))
    }

    fn HcclReduceScatterV(
        from: Pointer, counts: Pointer, offsets: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, ranks: Handle,
        stream: Handle,
    ) {
        exchange(stream, api, bytes_of(count, kind), || next(from, counts, offsets, to, count, kind, operation, ranks, stream))
    }

    fn HcclReduce(from: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, root: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(from, to, count, kind, operation, root, ranks, stream))
    }

    fn HcclScatter(from: Pointer, to: Pointer, count: u64, kind: u32, root: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(from, to, count, kind, root, ranks, stream))
    }

    fn HcclAllGather(from: Pointer, to: Pointer, count: u64, kind: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(from, to, count, kind, ranks, stream))
    }

    fn HcclAllGatherV(
        from: Pointer, count: u64, to: Pointer, counts: Pointer, offsets: Pointer, kind: u32, ranks: Handle, stream: Handle,
    ) {
        exchange(stream, api, bytes_of(count, kind), || next(from, count, to, counts, offsets, kind, ranks, stream))
    }

    fn HcclBroadcast(data: Pointer, count: u64, kind: u32, root: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(data, count, kind, root, ranks, stream))
    }

    fn HcclSend(data: Pointer, count: u64, kind: u32, peer: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(data, count, kind, peer, ranks, stream))
    }

    fn HcclRecv(data: Pointer, count: u64, kind: u32, peer: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(data, count, kind, peer, ranks, stream))
    }

    fn HcclBatchSendRecv(items: Pointer, count: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, 0, || next(items, count, ranks, stream))
    }

    fn HcclAlltoAll(from: Pointer, count: u64, kind: u32, to: Pointer, to_count: u64, to_kind: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), || next(from, count, kind, to, to_count, to_kind, ranks, stream))
    }

    fn HcclAlltoAllV(
        from: Pointer, counts: Pointer, offsets: Pointer, kind: u32, to: Pointer, to_counts: Pointer, to_offsets: Pointer,
        to_kind: u32, ranks: Handle, stream: Handle,
    ) {
        exchange(stream, api, 0, || next(from, counts, offsets, kind, to, to_counts, to_offsets, to_kind, ranks, stream))
    }

    fn HcclAlltoAllVC(from: Pointer, counts: Pointer, kind: u32, to: Pointer, to_kind: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, 0, || next(from, counts, kind, to, to_kind, ranks, stream))
    }

    fn HcclBarrier(ranks: Handle, stream: Handle) {
        exchange(stream, api, 0, || next(ranks, stream))
    }
}
