//! Threads, resets, forks and exits.

use super::toolkit::*;

#[test]
fn calls_of_threads_that_overlap_keep_their_own_kernels() {
    for (variables, kernels) in [(BY_EVENTS, [200, 200, 200]), (&[], [200, 400, 400])] {
        let sandbox = run("threads", variables);
        let by_site = |view| {
            let folded = sandbox.folded(view);
            ["work;add", "work;multiply", "work;slowly"].map(|site| folded.weight(&[site]))
        };
        assert_eq!(
            (by_site("launches"), by_site("time")),
            (kernels, [ADD_NS, MATMUL_NS, MATMUL_NS].map(|ns| 200 * ns))
        );
        assert_eq!(losses(&sandbox), []);
    }
}

#[test]
fn work_before_a_reset_is_timed_and_reused_handles_are_on_their_new_device() {
    for variables in [BY_EVENTS, &[]] {
        let sandbox = run("resets", variables);
        assert_eq!(losses(&sandbox), []);
        let profile = load::load(&[sandbox.path("run")]).unwrap();
        let on = |ordinal| {
            let rows = profile.launches.iter().filter(|row| profile.devices[row.device.unwrap()].ordinal == ordinal);
            rows.map(|row| row.device_ns).sum::<u64>()
        };
        assert_eq!([on(4), on(5)], [2 * ADD_NS, 2 * MATMUL_NS]);
    }
}

#[test]
fn a_launch_from_an_exit_handler_is_timed() {
    for variables in [BY_EVENTS, &[]] {
        let sandbox = run("at_exit once", variables);
        assert_eq!((sandbox.folded("time").total(), losses(&sandbox)), (2 * MATMUL_NS, Vec::new()));
    }
}

#[test]
fn msptis_parts_outlast_a_forked_child_and_our_exit_handler() {
    let twice = ONCE_BY_MSPTI.map(|(stack, name, _, ns)| (stack, name, 2, ns));
    assert_work(&run("once linger forks once", &[]), &twice);
}
