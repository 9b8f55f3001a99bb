//! Hooks HCCL's collectives, which exchange data between ranks.

use std::cell::Cell;

use crate::api::{Handle, Pointer, SUCCESS, Status};
use crate::submit::{Request, What, submit, without_work};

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

/// Returns 0 for an element type that we do not know.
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

hooks::hooks! {
    HOOKS, |next, forward, api|

    fn HcclGroupStart() {
        let (status, group) = (without_work(api, forward), GROUP.get());
        GROUP.set(Group { depth: group.depth + u32::from(status == SUCCESS), ..group });
        status
    }

    fn HcclGroupEnd() {
        let group = GROUP.get();
        GROUP.set(if group.depth > 1 { Group { depth: group.depth - 1, ..group } } else { NO_GROUP });
        match group.stream.filter(|_| group.depth == 1) {
            Some(stream) => exchange(stream, api, group.bytes, forward),
            None => without_work(api, forward),
        }
    }

    fn HcclAllReduce(from: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, ranks: Handle, stream: Handle),
    fn HcclReduceScatter(from: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, ranks: Handle, stream: Handle),
    fn HcclReduceScatterV(
        from: Pointer, counts: Pointer, offsets: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, ranks: Handle,
        stream: Handle,
    ),
    fn HcclReduce(from: Pointer, to: Pointer, count: u64, kind: u32, operation: u32, root: u32, ranks: Handle, stream: Handle),
    fn HcclScatter(from: Pointer, to: Pointer, count: u64, kind: u32, root: u32, ranks: Handle, stream: Handle),
    fn HcclAllGather(from: Pointer, to: Pointer, count: u64, kind: u32, ranks: Handle, stream: Handle),
    fn HcclAllGatherV(
        from: Pointer, count: u64, to: Pointer, counts: Pointer, offsets: Pointer, kind: u32, ranks: Handle, stream: Handle,
    ),
    fn HcclBroadcast(data: Pointer, count: u64, kind: u32, root: u32, ranks: Handle, stream: Handle),
    fn HcclSend(data: Pointer, count: u64, kind: u32, peer: u32, ranks: Handle, stream: Handle),
    fn HcclRecv(data: Pointer, count: u64, kind: u32, peer: u32, ranks: Handle, stream: Handle),
    fn HcclAlltoAll(from: Pointer, count: u64, kind: u32, to: Pointer, to_count: u64, to_kind: u32, ranks: Handle, stream: Handle) {
        exchange(stream, api, bytes_of(count, kind), forward)
    }

    fn HcclBatchSendRecv(items: Pointer, count: u32, ranks: Handle, stream: Handle),
    fn HcclAlltoAllV(
        from: Pointer, counts: Pointer, offsets: Pointer, kind: u32, to: Pointer, to_counts: Pointer, to_offsets: Pointer,
        to_kind: u32, ranks: Handle, stream: Handle,
    ),
    fn HcclAlltoAllVC(from: Pointer, counts: Pointer, kind: u32, to: Pointer, to_kind: u32, ranks: Handle, stream: Handle),
    fn HcclBarrier(ranks: Handle, stream: Handle) {
        exchange(stream, api, 0, forward)
    }
}
