//! The whole sampler, on another process. Its tables grow with new stacks, which must not be taken for a leak, or hide one.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use format::folder::RunFolder;

use super::*;

const WARM_WINDOWS: usize = 1000;
const WINDOWS: usize = 4000;

/// Samples a shell that runs this script, and returns how many more bytes the sampler holds after each window than before it.
fn bytes_kept_by_each_window(script: &str) -> Vec<i64> {
    let (folder, mut shell) = (tempfile::tempdir().unwrap(), Command::new("sh"));
    shell.args(["-c", &format!("echo; {script}")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut job = Job(shell.spawn().unwrap());
    // The echo shows that the shell has finished loading.
    job.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let mut sampler = Sampler::new(Settings {
        root_pid: job.0.id(),
        folder: folder.path().into(),
        run: Run::begin(None),
        program_start_unix_ns: 0,
        timeline_bytes: 0,
        max_share: None,
        sources: &[],
        awaits_yama: false,
    });
    let mut window = || [true, false].into_iter().for_each(|is_on| sampler.look(is_on));
    (0..WARM_WINDOWS).for_each(|_| window());
    let kept_bytes = Vec::from_iter((0..WINDOWS).map(|_| allocation_counter::measure(&mut window).bytes_current));
    sampler.finish();
    let samples = format::condense::read(&RunFolder(folder.path()).sample_files().unwrap()[0]).unwrap();
    let wall_rows = samples.totals.iter().filter(|(key, _)| matches!(key, Key::Wall(_)));
    let looks: u64 = wall_rows.map(|(_, sums)| sums.count).sum();
    assert!(looks >= WINDOWS as u64, "{looks} looks");
    kept_bytes
}

struct Job(Child);

impl Drop for Job {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn windows_that_find_nothing_new_keep_no_memory() {
    // The list of the machine's pids may have grown, but not by a word for each window.
    let kept_bytes: i64 = bytes_kept_by_each_window("read line").iter().sum();
    assert!(kept_bytes < 8 * WINDOWS as i64, "{kept_bytes} bytes");
}

#[test]
fn most_windows_on_a_running_thread_keep_no_memory() {
    let growing = bytes_kept_by_each_window("while :; do :; done").iter().filter(|&&bytes| bytes > 0).count();
    assert!(growing < WINDOWS / 2, "{growing} of {WINDOWS} windows");
}
