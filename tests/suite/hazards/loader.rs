//! Plugins, other preloaded libraries, allocators and sanitizers.

use super::programs::{Backend, built};
use super::trial::Trial;
use crate::harness::*;

#[test]
fn plugins_that_are_found_by_runpath_and_reloaded_at_one_address_keep_their_names() {
    Trial::program("plugin_host", "reload").expect(&[("from_a", 200), ("from_b", 100), ("launch_beside", 1000)]);
}

#[test]
fn a_plugin_with_rtld_deepbind_is_recorded() {
    Trial::program("plugin_host", "deepbind").expect(&[("plugin_launch;from_a", 1)]);
}

#[test]
fn a_threads_first_launch_does_not_wait_for_the_loader() {
    Trial::program("plugin_host", "constructor").expect(&[("main", 1), ("launch_on_thread;from_a", 1)]);
}

#[test]
fn another_tool_that_uses_rtld_next_sees_each_launch_once_on_either_side_of_us() {
    for preloads in [[vec![built("interposer.so")], vec![]], [vec![], vec![built("interposer.so")]]] {
        for outcome in (Trial { preloads, ..Trial::cases("open_runtime thrice") }).run() {
            outcome.assert_whole(&[("thrice", 3)]);
            assert_eq!(outcome.stdout, "the other tool saw 3\n");
        }
    }
}

/// With its heap profiler on, an allocator unwinds, and takes the loader's lock under its own.
#[test]
fn jemalloc_and_tcmalloc_serve_the_program_and_us() {
    let [jemalloc, tcmalloc] = ["jemalloc", "tcmalloc"].map(|name| dependency(&format!("allocators/lib/lib{name}.so")));
    for preloads in [[vec![jemalloc], vec![]], [vec![], vec![tcmalloc]]] {
        let trial = Trial { preloads, ..Trial::cases("open_runtime small_stack fork_under_launches") };
        trial
            .under(&["env", "MALLOC_CONF=background_thread:true", "TCMALLOC_SAMPLE_PARAMETER=4096"])
            .expect(&[("thrice", 3), ("in_background", 4000)]);
    }
}

#[test]
fn address_sanitizer_starts_and_finds_nothing_of_ours() {
    for by_record in [false, true] {
        let trial = Trial::program("sanitized", "open_runtime once from_handlers spawn_a_launcher");
        // The test libcupti uses RTLD_DEEPBIND, which the sanitizer forbids.
        let trial = trial.on(&[Backend::OpenCl, Backend::LevelZero, Backend::Ascend, Backend::AscendByEvents]);
        Trial { by_record, ..trial }.expect(&[("once", 2), ("twice", 4), ("thrice", 3)]);
    }
    let trial = Trial::program("sanitized_with_options", "open_runtime once").on(&[Backend::Ascend]);
    Trial { by_record: true, ..trial }.expect(&[("once", 1)]);
}
