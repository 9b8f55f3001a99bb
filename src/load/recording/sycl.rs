//! Tells the user's code from SYCL's, in kernels and on the host, and finds the launches that SYCL deferred.

use rustc_hash::FxHashMap;

use format::symbols::Scope;
use profile::{Frame, StackId, Stacks};
use symbols::device::KernelLines;
use symbols::names::{full_kernel_name, is_sycl_kernel, kernel_name, scalar_symbol};

pub const NO_SYCL_LINE_TABLE: &str = "some SYCL kernels have no line table. Build your own with `icpx -fsycl -O2 -g`. \
    Those of libraries such as dpnp come without one";

const SYCL_FOLDER: &str = "/include/sycl/";
const HEADER_FOLDERS: [&str; 3] = [SYCL_FOLDER, "/include/CL/", "/include/c++/"];
/// A GPU kernel's first line of user code is searched for in this many bytes, an instruction at a time.
const SEARCHED_BYTES: u64 = 16 << 10;
const INSTRUCTION_BYTES: usize = 16;

const RUNS_COMMAND_GROUP: &str = "sycl::detail::ExecCGCommand::enqueueImp";
const RUNS_COMMAND: &str = "sycl::detail::Command::enqueue";
const WALKS_GRAPH: &str = "sycl::detail::Scheduler::GraphProcessor::enqueueCommand";
const SUBMITS: [&str; 2] = ["sycl::detail::Scheduler::addCG", "sycl::detail::Scheduler::enqueueCommandForCG"];
const UNBLOCKS: [&str; 2] =
    ["sycl::detail::Scheduler::NotifyHostTaskCompletion", "sycl::detail::Scheduler::releaseHostAccessor"];

/// The scopes of an instruction in a SYCL kernel, as the kernel's author sees them.
pub struct UsersScopes<'a> {
    /// Lists the functions that the kernel's body calls, each with its depth among all the scopes.
    pub callees: Vec<(usize, &'a Scope)>,
    /// This is the scope whose line is shown.
    pub innermost: Option<&'a Scope>,
    /// This is the header's function that the line called, if the instruction is inside one.
    pub library_call: Option<&'a Scope>,
}

impl<'a> UsersScopes<'a> {
    pub fn of(kernel: &str, scopes: &'a [Scope]) -> Self {
        let is_in_kernel = scopes.first().is_some_and(|scope| scalar_symbol(&scope.symbol) == kernel);
        let named = scopes.iter().enumerate().filter(|(_, scope)| scalar_symbol(&scope.symbol) != kernel);
        let mut named = named.filter(|(_, scope)| !scope.symbol.is_empty());
        let Some(last) = scopes.iter().rposition(is_users) else {
            return Self { callees: named.next().into_iter().collect(), innermost: scopes.last(), library_call: None };
        };
        // The first user function in a kernel is its body. It is dropped, since the kernel's own frame stands for it.
        let body = scopes.iter().position(is_users).filter(|_| is_in_kernel);
        Self {
            library_call: named.clone().find(|&(depth, _)| depth > last).map(|(_, scope)| scope),
            callees: named.filter(|&(depth, scope)| is_users(scope) && Some(depth) != body).collect(),
            innermost: Some(&scopes[last]),
        }
    }
}

fn is_users(scope: &Scope) -> bool {
    scope.line.as_ref().is_some_and(|(path, _)| !HEADER_FOLDERS.iter().any(|folder| path.contains(folder)))
}

/// Returns the path of the file with the kernel's body, if the scopes include the body.
pub fn file_of_body<'a>(kernel: &str, scopes: &'a [Scope]) -> Option<&'a str> {
    scopes.first().filter(|scope| scalar_symbol(&scope.symbol) == kernel)?;
    Some(&scopes.iter().find(|scope| is_users(scope))?.line.as_ref()?.0)
}

/// Finds the file with the kernel's body from a GPU's line table, which needs no sample.
pub fn file_in_table(kernel: &str, lines: &KernelLines) -> Option<String> {
    let file_at = |offset| file_of_body(kernel, &lines.instruction(kernel, offset).scopes).map(str::to_owned);
    (0..SEARCHED_BYTES).step_by(INSTRUCTION_BYTES).find_map(file_at)
}

/// Returns full names for kernels whose short names collide, as those of lambdas with different parameters can.
pub fn colliding_names<'a>(symbols: impl Iterator<Item = &'a str>) -> FxHashMap<&'a str, String> {
    let mut by_short_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for symbol in symbols.filter(|symbol| is_sycl_kernel(symbol)) {
        by_short_name.entry(kernel_name(symbol)).or_default().push((symbol, full_kernel_name(symbol)));
    }
    let differ = |kernels: &Vec<(_, String)>| kernels.iter().any(|(_, name)| *name != kernels[0].1);
    by_short_name.into_values().filter(differ).flatten().collect()
}

/// Recognises SYCL's code by its path, since with `-gline-tables-only` an inlined function has no namespace.
pub fn has_line_in_header(scope: &Scope) -> bool {
    scope.line.as_ref().is_some_and(|(path, _)| path.contains(SYCL_FOLDER))
}

/// Recognises a frame from SYCL's headers, or from the standard library code that they call. Both are in the program.
pub fn is_from_header(frame: &Frame, caller: Option<StackId>, stacks: &Stacks) -> bool {
    let is_sycls = |frame: &Frame| frame.name.starts_with("sycl::");
    let is_standard = |frame: &Frame| frame.name.starts_with("std::");
    let callers = caller.into_iter().flat_map(|caller| stacks.leaf_to_root(caller));
    [frame].into_iter().chain(callers).find(|frame| !is_standard(frame)).is_some_and(is_sycls)
}

/// Returns whether `frame` starts work that an earlier call submitted. The scheduler holds back work that depends on a
/// host task or host accessor. Whichever thread first finds it ready runs it: SYCL's own, or one that waits or submits.
pub fn starts_deferred_work(frame: &Frame, caller: Option<StackId>, stacks: &Stacks) -> bool {
    let callers = || caller.into_iter().flat_map(|caller| stacks.leaf_to_root(caller)).map(|frame| &*frame.name);
    let is_unblocked = || callers().take_while(|name| !SUBMITS.contains(name)).any(|name| UNBLOCKS.contains(&name));
    if frame.name == RUNS_COMMAND {
        // This also covers the copies that the scheduler adds for a buffer, which otherwise belong to the caller.
        return is_unblocked();
    }
    if !frame.name.starts_with(RUNS_COMMAND_GROUP) || is_unblocked() {
        return false;
    }
    // The graph walk recurses for each dependency, so only its first level is the work that is being submitted.
    let mut callers = callers();
    callers.next() == Some(RUNS_COMMAND)
        && callers.next() == Some(WALKS_GRAPH)
        && callers.next().is_some_and(|name| !SUBMITS.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use profile::FrameKind;

    /// Returns the frames before which `[deferred by SYCL]` would go.
    fn marked<'a>(names: &[&'a str]) -> Vec<&'a str> {
        let (mut stacks, mut top, mut marked) = (Stacks::default(), None, Vec::new());
        for &name in names {
            let frame = Frame::named(name, FrameKind::Cpp);
            marked.extend(starts_deferred_work(&frame, top, &stacks).then_some(name));
            top = stacks.push(top, frame).ok();
        }
        marked
    }

    #[test]
    fn a_submission_that_launches_its_dependency_is_not_that_kernels_stack() {
        let (submit, kernel, map) = (SUBMITS[1], RUNS_COMMAND_GROUP, "sycl::detail::MapMemObject::enqueueImp");
        assert!(marked(&[submit, WALKS_GRAPH, RUNS_COMMAND, kernel]).is_empty());
        assert_eq!(marked(&[submit, WALKS_GRAPH, WALKS_GRAPH, RUNS_COMMAND, kernel]), [kernel]);
        assert!(marked(&[submit, WALKS_GRAPH, WALKS_GRAPH, RUNS_COMMAND, map]).is_empty());
        assert_eq!(marked(&[UNBLOCKS[0], WALKS_GRAPH, WALKS_GRAPH, RUNS_COMMAND, map]), [RUNS_COMMAND]);
        assert_eq!(marked(&[UNBLOCKS[0], WALKS_GRAPH, RUNS_COMMAND, kernel]), [RUNS_COMMAND]);
    }

    #[test]
    fn a_function_that_was_not_inlined_is_a_callee_and_does_not_name_the_kernels_file() {
        let scope = |symbol: &str, path: &str| Scope { symbol: symbol.into(), line: Some((path.into(), 1)) };
        let scopes = [scope("helper", "/src/sycl/helper.h"), scope("sqrt", "/opt/include/sycl/builtins.hpp")];
        let users = UsersScopes::of("_ZTS1K", &scopes);
        assert_eq!(users.callees, [(0, &scopes[0])]);
        assert_eq!((users.innermost, users.library_call), (Some(&scopes[0]), Some(&scopes[1])));
        assert_eq!(file_of_body("_ZTS1K", &scopes), None);
    }
}
