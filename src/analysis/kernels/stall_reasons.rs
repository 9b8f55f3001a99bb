//! Explains each stall reason in plain words.

pub struct StallReason {
    /// The samplers report the reason under this name.
    pub name: &'static str,
    /// This completes the sentence "The threads were ...".
    pub meaning: &'static str,
    /// This is `None` if the stall is harmless, or if no change to the kernel's source can help.
    pub remedy: Option<&'static str>,
}

pub fn explain(name: &str) -> Option<&'static StallReason> {
    STALL_REASONS.iter().find(|reason| reason.name == name)
}

const fn reason(name: &'static str, meaning: &'static str, remedy: &'static str) -> StallReason {
    StallReason { name, meaning, remedy: if remedy.is_empty() { None } else { Some(remedy) } }
}

const READ_LESS: &str = "Have neighbouring threads read neighbouring addresses, keep data that is used again in shared \
    memory or registers, or use a narrower type. The line that waits comes after the load that it waits for.";
const BALANCE: &str =
    "Give the threads of a group equal work between barriers, or use fewer barriers or smaller groups.";
const BRANCH_LESS: &str = "Unroll short loops, and let neighbouring threads take the same branch.";
const SHRINK_CODE: &str = "Unroll and inline less, so that the hot loop fits the instruction cache. In a very short \
    kernel this is only its start: give each launch more work.";
const INTERLEAVE: &str = "Give each thread several independent chains of arithmetic, such as partial sums, so that one \
    advances while another waits.";
const WIDEN_ACCESSES: &str = "Make fewer and wider accesses, with vector types, and avoid arrays that spill from \
    registers to memory.";
const COMPUTE_LESS: &str = "The kernel is limited by arithmetic: do less of it, use a narrower type, or move matrix \
    products to the matrix units.";
const FEED_MATRIX_UNITS: &str = "The kernel is limited by its matrix products, as a good one is. Only less work or a \
    narrower type makes it faster.";

const STALL_REASONS: &[StallReason] = &[
    // NVIDIA GPUs report these.
    reason("long_scoreboard", "waiting for data from the GPU's main memory", READ_LESS),
    reason(
        "short_scoreboard",
        "waiting for shared memory, or for a function such as exp or sqrt",
        "Pad shared arrays so that threads do not meet in one bank, keep values in registers, or call such functions less.",
    ),
    reason("barrier", "waiting at a barrier for the other threads of their block", BALANCE),
    reason(
        "membar",
        "waiting at a memory fence for their earlier writes to be seen",
        "Use fewer fences, or fences of a narrower scope.",
    ),
    reason("branch_resolving", "waiting to learn where a branch leads", BRANCH_LESS),
    reason("dispatch_stall", "ready, but held back by a conflict inside the processor", ""),
    reason(
        "drain",
        "finished, and waiting for their last writes to reach memory",
        "Have neighbouring threads write neighbouring addresses, and spread the writes over the kernel.",
    ),
    reason(
        "imc_miss",
        "waiting for constants or kernel arguments that were not in the cache",
        "Give each launch more work, as every launch begins with an empty cache, or use fewer constants.",
    ),
    reason("lg_throttle", "waiting for room in the queue of accesses to main memory", WIDEN_ACCESSES),
    reason("math_pipe_throttle", "waiting for an arithmetic unit that was busy", COMPUTE_LESS),
    reason(
        "mio_throttle",
        "waiting for room in the queue for shared memory and special functions",
        "Make fewer and wider accesses to shared memory, and keep values in registers.",
    ),
    reason("misc", "held up for a reason that the hardware does not name", ""),
    reason("no_instructions", "waiting for their next instructions to be fetched", SHRINK_CODE),
    reason("not_selected", "ready, while others had their turn", ""),
    reason(
        "sleeping",
        "asleep, as the kernel asked",
        "Look at what they wait for, which is often another part of the kernel or a copy.",
    ),
    reason(
        "tex_throttle",
        "waiting for room in the queue of texture accesses, which on some GPUs also holds double-precision arithmetic",
        "Make fewer and wider texture reads, and look for doubles where floats would do, such as 1.0 for 1.0f.",
    ),
    reason("wait", "waiting for the result of the arithmetic just before", INTERLEAVE),
    reason(
        "warpgroup_arrive",
        "waiting for the rest of their group to begin or end a matrix product",
        FEED_MATRIX_UNITS,
    ),
    reason("gmma", "waiting for a matrix product on the tensor cores", FEED_MATRIX_UNITS),
    // Intel GPUs report these.
    reason("sbid", "waiting for an earlier result, mostly from memory", READ_LESS),
    reason("send", "waiting for room in the queue of accesses to memory", WIDEN_ACCESSES),
    reason("dist_acc", "waiting for the result of the arithmetic just before", INTERLEAVE),
    reason("pipestall", "waiting for an arithmetic unit or a register bank that was busy", COMPUTE_LESS),
    reason("control", "waiting to learn where a branch leads", BRANCH_LESS),
    reason("sync", "waiting at a barrier for the other threads of their work-group", BALANCE),
    reason("inst_fetch", "waiting for their next instructions to be fetched", SHRINK_CODE),
    reason("tdr", "waiting for an earlier thread that draws the same pixel", ""),
    reason("other", "held up for a reason that the hardware does not name", ""),
    // CPUs report these.
    reason(
        "frontend",
        "waiting for their next instructions, after a mispredicted branch or a miss in the instruction cache",
        "Make branches predictable or replace them with arithmetic, and keep the hot loop small.",
    ),
    reason(
        "backend",
        "waiting for data from memory, or for a slow calculation",
        "Read memory in order, work on blocks that fit the cache, and break up long chains of dependent arithmetic.",
    ),
];
