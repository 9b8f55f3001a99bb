//! What a thread says as it enters and leaves operators. There may be millions a second, so each takes two words, and
//! [`super::operator_times`] does the arithmetic.

use format::records::{OperatorId, StackId, ThreadId, WorkId};

/// What becomes of an operator's time.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The process has launched nothing yet, and may never. Or only a graph's capture is being followed.
    Unreported,
    Host,
    /// It is a kernel of the processor too.
    Kernel,
}

#[derive(Clone, Copy)]
pub struct KnownOperator {
    pub id: OperatorId,
    pub stack: StackId,
    pub work: WorkId,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Call,
    /// Its time counts, but it is no call of its own: it only forwarded to one of its name, or it is to go on later.
    Part,
    Unrecorded,
}

/// An `index` counts the definitions since the last introduction. A `depth` counts unreported operators too.
#[derive(Clone, Copy)]
pub enum Transition {
    Introduce {
        thread: ThreadId,
        tid: u32,
    },
    Define(KnownOperator),
    Begin {
        index: u32,
        depth: u16,
        how: Entrance,
        time_ns: u64,
    },
    End {
        depth: u16,
        outcome: Outcome,
        time_ns: u64,
    },
    /// The innermost operator has turned out to be this one.
    Relink {
        index: u32,
    },
    /// Until the next beginning or resumption, the time is not the innermost operator's.
    Pause {
        time_ns: u64,
    },
    Resume {
        time_ns: u64,
    },
    /// The open operators are set aside with their greenlet, or for good if the key is 0.
    Suspend {
        key: u64,
    },
    Restore {
        key: u64,
    },
}

/// Says in one byte whether an operator is a kernel, and whether its parent has so far only forwarded to it.
#[derive(Clone, Copy)]
pub struct Entrance(u8);

impl Entrance {
    #[inline]
    pub fn new(role: Role, is_forwarded_to: bool) -> Self {
        Self(u8::from(role == Role::Kernel) | u8::from(is_forwarded_to) << 1)
    }

    #[inline]
    pub fn is_kernel(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline]
    pub fn is_forwarded_to(self) -> bool {
        self.0 & 2 != 0
    }
}

const _: () = assert!(size_of::<Transition>() == 16);
