//! Tests the rules on made-up runs, in which every function's true time is known.

use crate::advice::{Advice, advice};
use crate::made_up::{MS, Run, US};
use crate::study::Study;
use profile::{CpuQuota, GilHolder, HostKind, Profile, Wait};

const LOADER: &str = "main:3;<enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__>";

fn advice_of(profile: Profile) -> Vec<Advice> {
    advice(&Study::whole(profile)).unwrap()
}

/// Checks the rules in order, each with its saving to within 25 ms or 3%, and some words of its finding.
#[track_caller]
fn assert_findings(profile: Profile, expected: &[(&str, u64, &str)]) {
    let items = advice_of(profile);
    let all = Vec::from_iter(items.iter().map(|item| (item.rule, item.saving_ns, &item.finding)));
    assert_eq!(items.len(), expected.len(), "{all:#?}");
    for (item, &(rule, ms, words)) in items.iter().zip(expected) {
        let is_near = item.saving_ns.unwrap_or(0).abs_diff(ms * MS) <= (25 * MS).max(ms * MS * 3 / 100);
        assert!(item.rule == rule && is_near && item.finding.contains(words), "{rule}: {all:#?}");
    }
}

/// Makes 20 steps that each keep the device busy for 300 ms, with `between` after each step's kernel.
fn training(mut between: impl FnMut(&mut Run, u64)) -> Run {
    let mut run = Run::new();
    for step in 0..20 {
        let start_ns = run.now_ns;
        run.launch(0, "main:5;forward", 300 * MS);
        run.pass(&[(0, "main:5;forward;hidden")], 300 * MS);
        between(&mut run, step);
        run.end_step(start_ns);
    }
    run
}

#[test]
fn a_healthy_loop_gets_no_finding_for_its_start_up_or_its_last_save() {
    let mut run = training(|run, step| match step {
        0 => run.pass(&[(0, "main:2;warm_up")], 900 * MS),
        _ => run.pass(&[(0, "main:6;log")], 2 * MS),
    });
    run.pass(&[(0, "main:9;save@serialization.py")], 900 * MS);
    assert_findings(run.sampled(), &[]);
}

#[test]
fn a_shared_helper_is_named_with_each_caller() {
    let run = training(|run, _| {
        run.pass(&[(0, "main:6;score:20;busy:9")], 80 * MS);
        run.pass(&[(0, "main:7;tidy:30;busy:9;dumps@json.py;encode.so")], 50 * MS);
    });
    let expected = [
        ("host-code", 1600, "`busy` (app.py:9) < `score` (line 20) runs Python for 1.6"),
        ("host-code", 1000, "`dumps` (json.py) < `busy` (app.py:9) < `tidy` (line 30) runs native code"),
    ];
    assert_findings(run.sampled(), &expected);
}

#[test]
fn a_finding_needs_several_looks_at_the_rate_that_most_of_the_run_had() {
    let run = || {
        training(|run, step| {
            run.pass(&[(0, "main:6;log")], 100 * MS);
            run.pass(&[(0, "main:6;log:31;[gc];free.so")], if step == 17 { 400 * MS } else { 0 });
        })
    };
    let names_collection = |profile| advice_of(profile).iter().any(|item| item.rule == "garbage-collection");
    assert!(names_collection(run().sampled()));
    assert!(!names_collection(run().sampled_every(|ns| if ns < 2000 * MS { 10 * MS } else { 250 * MS })));
}

#[test]
fn sparse_looks_do_not_make_pauses_of_brief_collections() {
    let mut run = Run::new();
    for _ in 0..2000 {
        run.pass(&[(0, "main:6;tidy:31;sum.so")], 39 * MS);
        run.pass(&[(0, "main:6;tidy:31;[gc];free.so")], MS);
    }
    let items = advice_of(run.sampled_every(|_| 100 * MS));
    assert!(items.iter().all(|item| item.rule != "garbage-collection"));
}

#[test]
fn an_import_and_our_own_time_are_not_blamed() {
    let run = training(|run, _| {
        run.pass(&[(0, "main:6;_find_and_load@<frozen importlib._bootstrap>")], 80 * MS);
        run.pass(&[(0, "main:7;[aiflame]")], 80 * MS);
    });
    assert_findings(run.sampled(), &[]);
}

#[test]
fn one_collection_is_named_once_with_the_step_that_it_slows() {
    let run =
        training(|run, step| run.pass(&[(0, "main:6;tidy:31;[gc];free.so")], if step == 7 { 200 * MS } else { 0 }));
    let words = "in `tidy` (app.py:31). It makes step 7 take 0.50 s, and the median takes 0.30 s.";
    assert_findings(run.sampled(), &[("garbage-collection", 200, words)]);
}

#[test]
fn a_checkpoint_has_its_whole_time_even_after_the_last_step() {
    let persist = |run: &mut Run| {
        run.launch(0, "main:8;persist:40;clone.so", 40 * MS);
        run.pass(&[(0, "main:8;persist:40;clone.so")], 40 * MS);
        run.pass(&[(0, "main:8;persist:41;save@serialization.py")], 60 * MS);
    };
    let mut run = training(|run, step| {
        if step == 9 {
            persist(run)
        }
    });
    persist(&mut run);
    run.pass(&[(0, "main:9")], 100 * MS);
    assert_findings(run.sampled(), &[("checkpoint", 200, "in `persist` (app.py:41). It was seen 2 times.")]);
}

#[test]
fn events_make_the_edges_of_a_checkpoint_exact() {
    let run = training(|run, step| {
        let mut operator = |stack, ns| {
            let start_ns = run.now_ns;
            run.pass(&[(0, stack)], ns);
            run.event(0, stack, HostKind::Range, start_ns);
        };
        operator("main:6;<before>", US);
        for ns in [US, 43 * MS, US].into_iter().filter(|_| step % 8 == 7) {
            operator("main:8;save_checkpoint:40;<copy>", ns);
        }
        operator("main:9;<after>", US);
    });
    let items = advice_of(run.sampled());
    assert_eq!(Vec::from_iter(items.iter().map(|item| item.saving_ns.map(|ns| ns / (100 * US)))), [Some(860)]);
}

#[test]
fn a_slow_step_says_what_the_others_did_not_do() {
    let run = training(|run, step| {
        run.pass(&[(0, "main:6;log")], 10 * MS);
        run.pass(&[(0, "main:7;plot:50")], if step == 12 { 250 * MS } else { 0 });
    });
    let words = "Step 12 takes 0.56 s, and the median 0.31 s. In it, `plot` (app.py:50) runs Python";
    assert_findings(run.sampled(), &[("slow-step", 250, words)]);
}

#[test]
fn the_gil_is_blamed_on_its_holder() {
    let mut run = training(|run, _| run.pass(&[(0, "main:5;forward;[wait: gil]")], 100 * MS));
    let logger = run.add_thread(0);
    run.pass(&[(0, "main:9"), (logger, "_bootstrap@threading.py;report:60")], 10 * MS);
    let mut profile = run.sampled();
    let stack = profile.sampled.iter().find(|row| row.thread == logger).map(|row| row.stack);
    let waiter = profile.sampled.iter_mut().find(|row| row.wait == Some(Wait::Gil)).unwrap();
    waiter.gil_holder = Some(GilHolder { thread: logger, stack });
    assert_findings(profile, &[("gil-contention", 2000, "for the GIL, while `report` (app.py:60) holds it")]);
}

#[test]
fn a_slow_loader_is_blamed_on_the_code_of_its_workers() {
    let (mut run, works) = (Run::new(), "main:3;_worker_loop@worker.py;batch:70;distort:80");
    let worker = run.add_child(0);
    for _ in 0..20 {
        let start_ns = run.now_ns;
        run.pass(&[(0, &format!("{LOADER};Iter._try_get_data@dataloader.py;[wait: io]")), (worker, works)], 200 * MS);
        run.event(0, LOADER, HostKind::DataLoader, start_ns);
        run.launch(0, "main:5;forward", 300 * MS);
        run.pass(&[(0, "main:5;forward"), (worker, works)], 300 * MS);
        run.end_step(start_ns);
    }
    let words =
        "waits 4.00 s (40%) for its batches. Its workers spend 10.00 s in `distort` (app.py:80) < `batch` (line 70).";
    assert_findings(run.sampled(), &[("data-loader", 4000, words)]);
}

#[test]
fn a_loader_with_workers_is_not_told_to_get_some() {
    let run = training(|run, _| {
        let start_ns = run.now_ns;
        run.pass(&[(0, &format!("{LOADER};unpack:60"))], 200 * MS);
        run.event(0, LOADER, HostKind::DataLoader, start_ns);
    });
    let [item] = &advice_of(run.sampled())[..] else { panic!("not one item") };
    assert!(
        item.finding.contains("`unpack`") && item.action.contains("more workers would not help"),
        "{}",
        item.action
    );
}

/// Serves 400 requests of 5 ms, each after a wait of 30 ms. Every fiftieth also fills a cache.
fn server(launches: bool) -> Profile {
    let mut run = Run::new();
    for request in 0..400 {
        run.pass(&[(0, "main:2;next_request;[wait: sleep]")], 30 * MS);
        let start_ns = run.now_ns;
        run.pass(&[(0, "main:3;<request>;fill_cache:90")], if request % 50 == 49 { 40 * MS } else { 0 });
        launches.then(|| run.launch(0, "main:3;<request>;infer", 5 * MS - US));
        run.pass(&[(0, "main:3;<request>;infer")], 5 * MS);
        run.event(0, "main:3;<request>", HostKind::Range, start_ns);
    }
    run.sampled()
}

#[test]
fn a_server_is_blamed_for_its_slowest_requests_and_not_for_waiting() {
    let words = "`request` take up to 45.0 ms (p99 45.0 ms), and the median 5.00 ms. In them, `fill_cache` (app.py:90)";
    assert_findings(server(true), &[("slow-request", 320, words)]);
    assert_findings(server(false), &[("slow-request", 320, words)]);
}

#[test]
fn a_program_without_launches_gets_its_hot_function_and_its_files() {
    let mut run = Run::new();
    run.pass(&[(0, "main:1;_find_and_load@<frozen importlib._bootstrap>")], 2000 * MS);
    run.pass(&[(0, "main:2;read_all:10;__libc_read.so")], 1000 * MS);
    run.pass(&[(0, "main:3;fit:20;solve@linalg.py")], 4000 * MS);
    let expected = [
        ("hot-function", 4000, "`solve` (linalg.py) < `fit` (app.py:20) runs Python"),
        ("io", 1000, "`read_all` (app.py:10) reads or writes files"),
    ];
    assert_findings(run.sampled(), &expected);
}

/// Each of the threads has a processor, of which there are four, for half of two seconds.
fn queued(threads: usize, quota: Option<CpuQuota>) -> Vec<(&'static str, Option<u64>)> {
    let mut run = Run::new();
    let all = Vec::from_iter((0..threads).map(|index| (if index == 0 { 0 } else { run.add_thread(0) }, "pool.so")));
    run.pass(&all, 2000 * MS);
    let mut profile = run.sampled();
    profile.processes[0].sampling.as_mut().unwrap().quota = quota;
    for sample in &mut profile.processes[0].timeline.samples {
        (sample.cpu_ns, sample.queued_ns) = (sample.cpu_ns / 2, sample.cpu_ns / 2);
    }
    advice_of(profile).iter().map(|item| (item.rule, item.saving_ns.map(|ns| ns.div_ceil(MS)))).collect()
}

#[test]
fn a_wait_for_a_processor_is_blamed_only_on_the_jobs_threads_or_its_quota() {
    assert_eq!(queued(8, None), [("oversubscription", Some(1000))]);
    assert_eq!(queued(4, None), []);
    let quota = CpuQuota { processors: 2.0, periods: 20, throttled_periods: 20, throttled_ns: 4000 * MS };
    assert_eq!(queued(4, Some(quota)), [("cpu-quota", Some(1000))]);
}
