//! Sampled Python stacks, on each CPython: their shares of the time, and that they are stacks which the program had.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use format::Wait;
use profile::{Frame, Profile, SampledTime, StackId};
use stack::python::remote::RemoteInterpreter;
use stack::remote::{AddressSpace, ProcessMemory};

use crate::harness::*;
use crate::python::pinned_prefixes;

const DEBIANS: &str = "debian";

/// The pinned interpreters, and Debian's, which is static, stripped and not position-independent.
pub fn pythons() -> impl Iterator<Item = Variant<String>> {
    let pinned = pinned_prefixes("cpython").into_iter().map(|prefix| prefix.replace("cpython/", ""));
    pinned.chain([DEBIANS.into()]).map(|name| (name, None))
}

pub fn python(name: &str) -> PathBuf {
    match name {
        DEBIANS if !Path::new("/usr/bin/python3.11").exists() => skip("there is no /usr/bin/python3.11"),
        DEBIANS => "/usr/bin/python3.11".into(),
        _ => dependency(&format!("cpython/{name}/bin/python3")),
    }
}

pub fn program(name: &str) -> PathBuf {
    project("tests/programs/host").join(name)
}

pub fn profile(sandbox: &Sandbox) -> Profile {
    load::load(&[sandbox.path("run")]).unwrap()
}

/// Returns the names of a stack's frames, root first. Python's have neither their file nor their class.
pub fn names(profile: &Profile, stack: StackId) -> Vec<String> {
    let name = |frame: &Frame| match frame.name.strip_prefix("py::") {
        Some(rest) => rest.split(' ').next().unwrap().rsplit('.').next().unwrap().to_owned(),
        None => frame.name.clone(),
    };
    Vec::from_iter(profile.stacks.leaf_to_root(stack).map(name)).into_iter().rev().collect()
}

/// Returns the rows whose stacks have all of these frames.
pub fn rows<'a>(profile: &'a Profile, wanted: &'a [&str]) -> impl Iterator<Item = &'a SampledTime> {
    profile.sampled.iter().filter(|row| {
        let names = names(profile, row.stack);
        wanted.iter().all(|wanted| names.iter().any(|name| name == wanted))
    })
}

fn native_library(sandbox: &Sandbox) -> PathBuf {
    sandbox.compile("host/python_calls", "calls.so", &["-shared", "-fPIC"])
}

fn is_root() -> bool {
    stdout(&succeed(Command::new("id").arg("-u"))) == "0\n"
}

#[test(for pythons())]
fn each_way_to_spend_time_has_its_share(name: String) {
    let sandbox = Sandbox::new(Runtime::Pocl);
    assert_shares(&sandbox, sandbox.recorded(python(&name)));
}

#[test(for pythons())]
fn so_it_has_for_an_ordinary_user(name: String) {
    if !is_root() {
        skip("the other test has run as an ordinary user");
    }
    // The user may read the checkout, wherever that is, and write only in the sandbox.
    let user = "chmod 777 . && exec setpriv --reuid=65534 --regid=65534 --clear-groups --inh-caps=+dac_read_search \
        --ambient-caps=+dac_read_search \"$@\"";
    let sandbox = Sandbox::new(Runtime::Pocl);
    let mut command = sandbox.command("sh");
    command.args(["-c", user, "sh", AIFLAME, "record", "-o", "run", "--"]).arg(python(&name));
    assert_shares(&sandbox, command);
}

fn assert_shares(sandbox: &Sandbox, mut python: Command) {
    let output = succeed(python.arg(program("shares.py")).arg(native_library(sandbox)));
    let truth: BTreeMap<String, u64> = serde_json::from_slice(&output.stdout).unwrap();
    let profile = profile(sandbox);
    let time_ns = |frames: &[&str]| rows(&profile, frames).map(|row| row.wall_ns - row.queued_ns).sum::<u64>() as f64;
    let (all_ns, all_true_ns) = (truth.keys().map(|way| time_ns(&[way])).sum::<f64>(), truth.values().sum::<u64>());
    let is_work = |row: &&SampledTime| row.wait.is_none() && !names(&profile, row.stack).contains(&Frame::GC.into());
    for (way, &true_ns) in &truth {
        let found_ns = match &**way {
            "in_python" => rows(&profile, &[way]).filter(is_work).map(|it| (it.wall_ns - it.queued_ns) as f64).sum(),
            "in_native" => time_ns(&[way, "native_a"]),
            "in_gc" => time_ns(&[way, Frame::GC]),
            _ => time_ns(&[way, &format!("[wait: {}]", way.trim_start_matches("in_"))]),
        };
        let (found, expected) = (100. * found_ns / all_ns, 100. * true_ns as f64 / all_true_ns as f64);
        note(format!("{way}: {found:.1}% for {expected:.1}%"));
        assert!((found - expected).abs() < 3., "{way} has {found:.1}% for {expected:.1}%");
    }
    assert_eq!(time_ns(&["bystander", Frame::GC]), 0.);
    assert!(time_ns(&["in_lock", "[wait: gil]"]) < 0.01 * all_ns);

    let holders = Vec::from_iter(stderr(&output).lines().filter_map(|it| it.strip_prefix("holder ")?.parse().ok()));
    assert_eq!(holders.len(), if truth.contains_key("in_gil") { 2 } else { 0 });
    let is_blamed_rightly = |row: &&SampledTime| {
        row.gil_holder.is_some_and(|holder| {
            holders.contains(&profile.threads[holder.thread].tid.unwrap())
                && holder.stack.is_some_and(|stack| names(&profile, stack).last().unwrap() == "hold_gil")
        })
    };
    let waits = || rows(&profile, &["in_gil"]).filter(|row| row.wait == Some(Wait::Gil));
    let [blamed_ns, waited_ns]: [u64; 2] =
        [waits().filter(is_blamed_rightly).map(|row| row.wall_ns).sum(), waits().map(|row| row.wall_ns).sum()];
    assert!(blamed_ns * 10 >= waited_ns * 9, "{blamed_ns} of {waited_ns} ns");
}

/// Two threads hand the GIL over every 5 ms. Counting looks alone would be several points off.
#[test]
fn turns_at_the_gil_that_are_briefer_than_a_round_have_their_share() {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let output = succeed(sandbox.recorded(python("3.13")).arg(program("contended.py")));
    let (expected, profile) = (stdout(&output).trim().parse::<f64>().unwrap(), profile(&sandbox));
    let time_ns = |frames: &[&str]| rows(&profile, frames).map(|row| row.wall_ns).sum::<u64>() as f64;
    let found = 100. * time_ns(&["contended", "[wait: gil]"]) / time_ns(&["contended"]);
    note(format!("{found:.1}% for {expected:.1}%"));
    assert!((found - expected).abs() < 3., "the GIL has {found:.1}% for {expected:.1}%");
}

/// It reads the interpreter itself, far more often than the sampler would.
#[test(for pythons())]
fn calls_that_are_briefer_than_a_read_give_hardly_any_impossible_stacks(name: String) {
    const CASES: [&str; 6] = ["functions", "generators", "coroutines", "callbacks", "exceptions", "recursion"];
    let sandbox = Sandbox::new(Runtime::Pocl);
    let printed = std::fs::File::create(sandbox.path("calls")).unwrap();
    let mut command = sandbox.command(python(&name));
    let mut child = command.arg(program("tiny_calls.py")).arg("0.3").args(CASES).stdout(printed).spawn().unwrap();
    let (memory, mut interpreter, mut stacks) = (ProcessMemory { tid: child.id() }, None, Vec::new());
    while child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_micros(100));
        interpreter = interpreter.or_else(|| {
            let mut space = AddressSpace::new(memory);
            space.refresh();
            (0..space.modules.len()).find_map(|module| RemoteInterpreter::find(&space, module)).map(Result::unwrap)
        });
        stacks.extend(interpreter.as_mut().map(|interpreter| interpreter.read(memory, memory.tid)));
    }
    let callees: BTreeMap<u32, Vec<String>> =
        serde_json::from_slice(&std::fs::read(sandbox.path("calls")).unwrap()).unwrap();

    let function = |frame: &stack::python::PythonFrame| frame.line.function.rsplit('.').next().unwrap().to_owned();
    let is_in_case = |stack: &stack::python::remote::PythonStack| {
        stack.frames.get(1).is_some_and(|frame| function(frame) == "repeat")
    };
    let (first, last) = (stacks.iter().position(is_in_case).unwrap(), stacks.iter().rposition(is_in_case).unwrap());
    let stacks = &stacks[first..=last];
    let impossible = stacks.iter().filter(|stack| {
        let may_call = |pair: &[stack::python::PythonFrame]| {
            callees.get(&pair[0].line.number).is_some_and(|names| names.contains(&function(&pair[1])))
        };
        let has_root = stack.frames.first().map_or(stack.is_torn, |root| function(root) == "<module>");
        !(has_root && stack.frames.windows(2).all(may_call))
    });
    let (impossible, torn) = (impossible.count(), stacks.iter().filter(|stack| stack.is_torn).count());
    note(format!("of {} stacks, {impossible} are impossible and {torn} torn", stacks.len()));
    assert!(impossible * 100 < stacks.len(), "{impossible} of {}", stacks.len());
    // Without a data stack, as in 3.10 and for generators, a call that is briefer than a read can only be dropped.
    assert!(torn * 3 < stacks.len() * if name == "3.10" { 2 } else { 1 }, "{torn} of {}", stacks.len());
    for leaf in ["leaf_a", "leaf_b", "wide_leaf", "odd"].into_iter().filter(|_| name != "3.10") {
        assert!(stacks.iter().any(|stack| stack.frames.last().is_some_and(|it| function(it) == leaf)), "{leaf}");
    }
}

#[test(for ["3.10", "3.12", "3.14t"].map(|name| (name, None)).into_iter())]
fn native_frames_are_joined_to_the_function_that_called_them(name: &str) {
    let sandbox = Sandbox::new(Runtime::Pocl);
    let mut command = sandbox.recorded(python(name));
    command.arg(program("joins.py")).arg(native_library(&sandbox));
    succeed(command.args(["1", "3000", "10000", "30000", "100000", "1000000"]));
    let profile = profile(&sandbox);
    let looks = |frames: &[&str]| rows(&profile, frames).map(|row| row.count).sum::<u64>();
    let (all, joined) = (looks(&["<module>"]), looks(&["native_a"]) + looks(&["native_b"]));
    let wrong = joined - looks(&["python_a", "native_a"]) - looks(&["python_b", "native_b"]);
    note(format!("of {all} looks, {joined} have native frames, and {wrong} the wrong ones"));
    // A few hundred looks cannot tell 1% from a little more.
    assert!(wrong * 100 <= all + 200 && joined * 5 > all, "{wrong} and {joined} of {all}");
}
