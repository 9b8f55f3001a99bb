//! What a small input can cost is in proportion to its size.

use std::io::Write;

use flate2::write::GzEncoder;
use format::records::*;

use super::made::*;
use super::*;

/// It writes to the file `out`, and ends with neither 0 nor 1 if it took much more memory or time than its limits.
fn command(sandbox: &Sandbox, arguments: &str) -> Command {
    const MEASURE: &str = "import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
status = subprocess.call(sys.argv[1:])
sys.exit(status if resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < 1_000_000 else 99)";
    let mut command = sandbox.command(any_python());
    command.args(["-c", MEASURE, AIFLAME]).args(arguments.split(' ')).args(["-o", "out"]);
    command
}

fn output_bytes(sandbox: &Sandbox) -> u64 {
    sandbox.path("out").metadata().unwrap().len()
}

/// One stack of frames with one name, in which each frame launches once.
fn write_tower(sandbox: &Sandbox, name_bytes: usize, depth: u32) {
    let mut definitions = vec![Name("z".repeat(name_bytes)).into_definition(), Name("k".into()).into_definition()];
    definitions.push(Work::Kernel { name: NameId(1), source: None }.into_definition());
    let stacks = 3..3 + depth;
    let frame = Frame::Python { function: NameId(0), file: NameId(1), line: 1 };
    definitions
        .extend(stacks.clone().map(|id| Stack { caller: (id > 3).then(|| StackId(id - 1)), frame }.into_definition()));
    let site = |id| Site { caller: Caller { stack: StackId(id), ..SITE.caller }, ..SITE };
    write(sandbox, &definitions, stacks.map(|id| launches(site(id), 1)).collect());
}

#[test]
fn stacks_that_would_take_gigabytes_to_spell_are_merged() {
    // Whole, the folded lines would have 100 GB.
    let sandbox = sandbox();
    write_tower(&sandbox, 50_000, 2000);
    for (arguments, most_bytes) in [
        ("report run --format folded", 300_000_000),
        ("diff run run --format folded", 320_000_000),
        ("report run --format pprof", 1_000_000),
        ("report run --format svg", 10_000_000),
        ("diff run run --format svg", 10_000_000),
    ] {
        let said = stderr(&succeed(&mut command(&sandbox, arguments)));
        assert!(output_bytes(&sandbox) < most_bytes, "{arguments}: {}", output_bytes(&sandbox));
        assert_eq!(
            said.contains("the narrowest frames are merged"),
            !arguments.ends_with("svg"),
            "{arguments}: {said}"
        );
    }
    succeed(&mut command(&sandbox, "report run --format folded"));
    assert_eq!(Folded::parse(&fs::read_to_string(sandbox.path("out")).unwrap()).total(), 2000);
}

#[test]
fn a_flag_lifts_the_limits() {
    let sandbox = sandbox();
    write_tower(&sandbox, 10_000, 250);
    succeed(&mut command(&sandbox, "report run --format folded --no-limits"));
    assert!(output_bytes(&sandbox) > 10_000 * 250 * 251 / 2);
}

#[test]
fn stacks_that_copy_each_other_are_refused() {
    let sandbox = sandbox();
    let stack = |caller, frame| Stack { caller, frame }.into_definition();
    let mut definitions = vec![Name("k".into()).into_definition(), stack(None, Frame::Truncated)];
    definitions.push(Work::Kernel { name: NameId(0), source: None }.into_definition());
    let copy = |of| Frame::Origin(OriginKind::GraphCapture, StackId(of));
    // Each doubles the one before, up to 16,383 frames. Then each of 3,000 roots gets a copy of those.
    definitions.extend((3..16).map(|id| if id == 3 { 1 } else { id - 1 }).map(|of| stack(Some(StackId(of)), copy(of))));
    for line in 0..3000 {
        definitions.push(stack(None, Frame::Python { function: NameId(0), file: NameId(0), line }));
        definitions.push(stack(Some(StackId(definitions.len() as u32 - 1)), copy(15)));
    }
    write(&sandbox, &definitions, vec![launches(SITE, 1)]);
    for arguments in ["report run --format text", "diff run run --format text"] {
        assert_contains(&refusal(&mut command(&sandbox, arguments), 1), "which is the limit for its size");
    }
}

#[test]
fn a_trace_that_unpacks_to_millions_of_events_is_refused() {
    let gzip = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let sandbox = sandbox();
    // Each copy is a member of the gzip file.
    let events = gzip(&r#"{"ph":"X","cat":"kernel","name":"k","ts":1,"dur":1},"#.repeat(50_000)).repeat(200);
    fs::write(sandbox.path("trace.json.gz"), [gzip(r#"{"traceEvents":["#), events, gzip("{}]}")].concat()).unwrap();
    let message = refusal(&mut command(&sandbox, "report trace.json.gz --format json"), 1);
    assert_contains(&message, "which is the limit for its size. If you trust it, pass --no-limits");
}

#[test]
fn a_timeline_that_repeats_a_long_name_ends_at_the_limit_on_output() {
    let sandbox = sandbox();
    let definitions = [
        Name("k".repeat(100_000)).into_definition(),
        Stack { caller: None, frame: Frame::Truncated }.into_definition(),
        Work::Kernel { name: NameId(0), source: None }.into_definition(),
        Stream { device: DeviceId(9), ordinal: 0 }.into_definition(),
    ];
    let site = Site { stream: StreamId(3), ..SITE };
    let launch = |submit_ns| Span::Launch { site, submit_ns, delay_ns: 0, duration_ns: 1, bytes: 0 };
    write_with_timeline(&sandbox, &definitions, vec![launches(site, 1)], &Vec::from_iter((0..10_000).map(launch)));
    let most_bytes = 256_000_000 + 256 * sandbox.path("run/a.aiflame").metadata().unwrap().len();
    assert_contains(&refusal(&mut command(&sandbox, "report run --format chrome"), 1), "MB of output");
    assert!(output_bytes(&sandbox) <= most_bytes);
}
