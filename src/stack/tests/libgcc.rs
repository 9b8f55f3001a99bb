//! The memo never returns a wrong stack: on random stacks it agrees with libgcc's full unwind.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use format::records::StackId;
use guest::loader;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::scripts::*;
use crate::{Entry, StackReader};

/// A frame like [`CHAINED`] that libgcc can pass.
const CHAINED_WITH_TABLE: u8 = 24;

type Descend = unsafe extern "C" fn(*const Walk, usize);

/// As in `frames.c`.
#[repr(C)]
struct Walk {
    script: *const u8,
    length: usize,
    leaf: extern "C" fn(&mut Observer),
    argument: *mut Observer,
    other_library: Descend,
}

struct Library {
    handle: *mut c_void,
    descend: Descend,
}

impl Library {
    fn open(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap();
        // SAFETY: the library is ours, and exports the function with this type.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!handle.is_null());
            Self {
                handle,
                descend: std::mem::transmute::<*mut c_void, Descend>(libc::dlsym(handle, c"descend".as_ptr())),
            }
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: none of its code is running.
        unsafe { libc::dlclose(self.handle) };
    }
}

#[derive(Clone, Debug, Default)]
struct Stack {
    /// The file name and address of each frame, leaf first, and whether it was guessed.
    frames: Vec<(String, u64, bool)>,
    complete: bool,
}

impl Stack {
    /// Leaves out the frames of the observer itself, which differ between its two ways of looking.
    fn new(frames: impl Iterator<Item = (String, u64, bool)>, complete: bool) -> Self {
        Self { frames: frames.skip_while(|(file, ..)| !file.starts_with("frames")).collect(), complete }
    }
}

struct Observer {
    reader: StackReader,
    unwound: Vec<Stack>,
    reads: usize,
    ours: Stack,
    reference: Stack,
}

fn file_name(path: &[u8]) -> String {
    String::from_utf8_lossy(path.rsplit(|&byte| byte == b'/').next().unwrap()).into_owned()
}

extern "C" fn observe(observer: &mut Observer) {
    let unwound = &mut observer.unwound;
    let id = observer.reader.read(0, &crate::Base::NONE, &mut |entries: &[Entry]| {
        let frames =
            entries.iter().rev().filter_map(|entry| if let Entry::Native(frame) = entry { Some(frame) } else { None });
        unwound.push(Stack::new(
            frames.map(|frame| (file_name(&frame.module.description.path), frame.svma, frame.is_guessed)),
            !matches!(entries.first(), Some(Entry::Truncated)),
        ));
        StackId(unwound.len() as u32 - 1)
    });
    observer.ours = observer.unwound[id.0 as usize].clone();
    observer.reads += 1;

    let mut addresses = [std::ptr::null_mut(); 512];
    // SAFETY: the length is that of the array.
    let depth = unsafe { libc::backtrace(addresses.as_mut_ptr(), 512) } as usize;
    let frames = addresses[..depth].iter().map(|&address| {
        // SAFETY: dladdr fills the record, with a C string, for an address in a loaded module.
        unsafe {
            let mut found = std::mem::zeroed();
            assert_ne!(libc::dladdr(address, &mut found), 0);
            (file_name(CStr::from_ptr(found.dli_fname).to_bytes()), address as u64 - found.dli_fbase as u64, false)
        }
    });
    observer.reference = Stack::new(frames, true);
}

#[test]
fn a_remembered_stack_is_the_one_that_a_full_unwind_finds() {
    loader::look_up_fast_queries();
    let folder = tempfile::tempdir().unwrap();
    let build = |name: &str, pad: &str, id: &str| {
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-fomit-frame-pointer", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-Bsymbolic", pad, id]);
        cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/frames.c"));
        assert!(cc.arg("-o").arg(folder.path().join(name)).status().unwrap().success());
        folder.path().join(name)
    };
    let base = Library::open(&build("frames.so", "-DPAD=160", "-Wl,--build-id"));
    let plugins = [
        build("frames-a.so", "-DPAD=192", "-Wl,--build-id"),
        build("frames-b.so", "-DPAD=256", "-Wl,--build-id"),
        build("frames-c.so", "-DPAD=192", "-Wl,--build-id=none"),
        build("frames-d.so", "-DPAD=256", "-Wl,--build-id=none"),
    ];
    let reader = StackReader::for_current_thread();
    let observer = RefCell::new(Observer {
        reader,
        unwound: Vec::new(),
        reads: 0,
        ours: Stack::default(),
        reference: Stack::default(),
    });
    let reloads_in_place = std::cell::Cell::new(0);

    let config = Config { cases: 1500, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() };
    let shape = prop_oneof![6 => 0..3_u8, 6 => 8..20_u8, 3 => Just(OTHER_LIBRARY), 3 => 3..6_u8, 1 => Just(UNDESCRIBED), 1 => Just(CHAINED)];
    let outcome = TestRunner::new(config).run(&steps_of(shape), |steps| {
        let observer = &mut *observer.borrow_mut();
        let mut plugin = Library::open(&plugins[0]);
        for step in steps {
            match step {
                Step::Reload(which) => {
                    let old_address = plugin.descend as usize;
                    drop(plugin);
                    plugin = Library::open(&plugins[which]);
                    reloads_in_place.update(|count| count + usize::from(plugin.descend as usize == old_address));
                }
                Step::Descend(script) => {
                    // libgcc stops at a frame without a table. Where we pass one, the reference is a twin stack.
                    let is_complete = !script.contains(&UNDESCRIBED);
                    let mut scripts = vec![script.clone()];
                    if is_complete && script.contains(&CHAINED) {
                        scripts.push(
                            script.iter().map(|&it| if it == CHAINED { CHAINED_WITH_TABLE } else { it }).collect(),
                        );
                    }
                    let mut ours = None;
                    for script in &scripts {
                        let walk = Walk {
                            script: script.as_ptr(),
                            length: script.len(),
                            leaf: observe,
                            argument: observer,
                            other_library: plugin.descend,
                        };
                        // SAFETY: the walk is as `frames.c` declares it.
                        unsafe { (base.descend)(&walk, 0) };
                        ours.get_or_insert_with(|| observer.ours.clone());
                    }
                    let (ours, reference) = (ours.unwrap(), &observer.reference);
                    prop_assert_eq!(ours.complete, is_complete);
                    prop_assert_eq!(ours.frames.len(), reference.frames.len());
                    let guesses = script.iter().filter(|&&shape| is_complete && shape == CHAINED).count();
                    prop_assert_eq!(ours.frames.iter().filter(|frame| frame.2).count(), guesses);
                    for (depth, (file, svma, _)) in ours.frames.iter().enumerate() {
                        let (reference_file, return_svma, _) = &reference.frames[depth];
                        // We name the call, not the instruction after it, except where a signal came.
                        let is_same = svma + 1 == *return_svma || file.starts_with("libc") && svma == return_svma;
                        let is_twin = ours.frames.get(depth + 1).is_some_and(|caller| caller.2);
                        prop_assert!(file == reference_file && is_same != is_twin);
                    }
                }
            }
        }
        Ok(())
    });
    outcome.unwrap();
    let observer = observer.borrow();
    println!(
        "{} stacks, {} unwound, {} reloads at one address",
        observer.reads,
        observer.unwound.len(),
        reloads_in_place.get()
    );
    assert!(observer.unwound.len() * 3 < observer.reads * 2, "the memo was hardly used");
    assert!(reloads_in_place.get() > 1000, "libraries did not replace one another");
}
