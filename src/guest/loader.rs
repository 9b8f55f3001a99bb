//! Asks the dynamic loader about the modules of this process.
//!
//! While the program exits, `dlopen` runs the constructors of a library whose destructors have begun, even with
//! RTLD_NOLOAD. Any thread may be exiting at any time, so a module is never opened just to be read.

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

const MAX_PROGRAM_HEADERS: usize = 64;

static KEPT_BIASES: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

/// A module as the loader mapped it.
#[derive(Clone)]
pub struct LoadedModule {
    /// It is empty for the program itself.
    pub name: PathBuf,
    /// What to add to an address in the file (svma) to get the one in memory (avma).
    pub bias: u64,
    headers: Vec<libc::Elf64_Phdr>,
}

impl LoadedModule {
    pub fn containing(avma: u64) -> Option<Self> {
        Self::find(|_, bias, headers| segments(bias, headers, libc::PT_LOAD).any(|segment| segment.contains(&avma)))
    }

    pub fn with_file_name_prefix(prefix: &str) -> Option<Self> {
        Self::find(|name, _, _| name.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes())))
    }

    /// Returns them in the order of loading.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        let (mut modules, mut names, mut headers) = (Vec::new(), Vec::new(), Vec::new());
        // As in `find`, a visit must not allocate. One visit measures, and the next copies unless the list has grown.
        loop {
            let (mut count, mut name_bytes, mut header_count) = (0, 0, 0);
            visit_modules(&mut |module| {
                let name = module.name.as_os_str().as_bytes();
                let its_headers = &module.headers[..module.headers.len().min(MAX_PROGRAM_HEADERS)];
                (count, name_bytes, header_count) =
                    (count + 1, name_bytes + name.len(), header_count + its_headers.len());
                if count <= modules.capacity() && name_bytes <= names.capacity() && header_count <= headers.capacity() {
                    modules.push((module.bias, names.len()..name_bytes, headers.len()..header_count));
                    names.extend_from_slice(name);
                    headers.extend_from_slice(its_headers);
                }
                false
            });
            if modules.len() == count {
                break;
            }
            (modules, names, headers) =
                (Vec::with_capacity(count), Vec::with_capacity(name_bytes), Vec::with_capacity(header_count));
        }
        modules.into_iter().map(move |(bias, name, its_headers)| Self {
            name: OsStr::from_bytes(&names[name]).into(),
            bias,
            headers: headers[its_headers].to_vec(),
        })
    }

    fn find(mut wanted: impl FnMut(&Path, u64, &[libc::Elf64_Phdr]) -> bool) -> Option<Self> {
        // The visit must not allocate: an allocator that unwinds takes its lock and the loader's in the other order.
        let mut name = Vec::with_capacity(libc::PATH_MAX as usize);
        let mut headers = Vec::with_capacity(MAX_PROGRAM_HEADERS);
        let mut bias = None;
        visit_modules(&mut |module| {
            if wanted(module.name, module.bias, module.headers) {
                name.extend(module.name.as_os_str().as_bytes().iter().take(name.capacity()));
                headers.extend(module.headers.iter().take(MAX_PROGRAM_HEADERS));
                bias = Some(module.bias);
            }
            bias.is_some()
        });
        Some(Self { name: OsStr::from_bytes(&name).into(), bias: bias?, headers })
    }

    pub fn file_name(&self) -> Cow<'_, str> {
        self.name.file_name().unwrap_or_default().to_string_lossy()
    }

    pub fn is_program(&self) -> bool {
        self.name.as_os_str().is_empty()
    }

    /// Returns a path that can be opened. The loader has no name for the program, and a relative name means nothing
    /// once the working directory has changed.
    pub fn path(&self) -> PathBuf {
        let start_avma = self.extent_avma().start;
        let mapped = || super::mappings::read().into_iter().find(|mapping| mapping.avma.contains(&start_avma))?.path;
        // Reading the mappings takes a descriptor, and there may be none left.
        let executed = || std::fs::read_link("/proc/thread-self/exe").ok().filter(|_| self.is_program());
        self.name.is_relative().then(|| mapped().or_else(executed)).flatten().unwrap_or_else(|| self.name.clone())
    }

    pub fn segments_avma(&self, kind: u32) -> impl Iterator<Item = Range<u64>> {
        segments(self.bias, &self.headers, kind)
    }

    /// Returns the protection of the segment that holds the address, as `mprotect` takes it.
    pub fn access_at(&self, avma: u64) -> c_int {
        let loaded = self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let holder = loaded.zip(self.segments_avma(libc::PT_LOAD)).find(|(_, segment)| segment.contains(&avma));
        let flags = holder.map_or(0, |(header, _)| header.p_flags);
        let rights = [(libc::PF_R, libc::PROT_READ), (libc::PF_W, libc::PROT_WRITE), (libc::PF_X, libc::PROT_EXEC)];
        rights.into_iter().filter(|(flag, _)| flags & flag != 0).map(|(_, right)| right).sum()
    }

    pub fn extent_avma(&self) -> Range<u64> {
        self.segments_avma(libc::PT_LOAD)
            .reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
            .unwrap_or(0..0)
    }

    /// Runs `read` while nothing can be unloaded, or returns `None` if the module is gone already. `read` runs under a
    /// lock of the loader's, so it must neither allocate nor call the loader.
    pub fn while_loaded<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        self.visit(|_| read())
    }

    /// Like [`Self::while_loaded`], but it first waits for a `dlopen` that may still be relocating the module.
    pub fn while_relocated<T>(&self, mut change: impl FnMut() -> T) -> Option<T> {
        loop {
            let load_count = self.visit(|module| module.load_count)?;
            // Any lookup waits for every `dlopen` under way.
            global_symbol_avma(c"dlopen");
            if let Some(result) = self.visit(|module| (module.load_count == load_count).then(&mut change))? {
                return Some(result);
            }
        }
    }

    fn visit<T>(&self, work: impl FnOnce(&ModuleInfo) -> T) -> Option<T> {
        let layout = |header: &libc::Elf64_Phdr| (header.p_type, header.p_vaddr, header.p_memsz);
        let (mut work, mut outcome) = (Some(work), None);
        visit_modules(&mut |module| {
            let is_this = (module.bias, module.name) == (self.bias, &self.name)
                && module.headers.iter().take(MAX_PROGRAM_HEADERS).map(layout).eq(self.headers.iter().map(layout));
            // A panic cannot pass through the loader.
            outcome = work.take_if(|_| is_this).map(|work| catch_unwind(AssertUnwindSafe(|| work(module))));
            is_this
        });
        Some(outcome?.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Keeps the module from being unloaded. This opens it, so the module must be initialising or in use.
    pub fn keep_for_good(&self) {
        if !self.is_kept_for_good() && self.open_again().is_some() {
            let claim = |slot: &AtomicU64| slot.compare_exchange(0, self.bias, Ordering::Relaxed, Ordering::Relaxed);
            KEPT_BIASES.iter().any(|slot| claim(slot).is_ok());
        }
    }

    fn open_again(&self) -> Option<()> {
        let name = CString::new(self.name.as_os_str().as_bytes()).ok()?;
        // SAFETY: the name is a C string, and RTLD_NOLOAD maps nothing new. dlerror hides our error from the program.
        let (handle, _) =
            unsafe { (libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD), libc::dlerror()) };
        self.while_loaded(|| ()).filter(|()| !handle.is_null())
    }

    /// It may be false for a module that is kept, because only the first few are remembered.
    pub fn is_kept_for_good(&self) -> bool {
        self.bias != 0 && KEPT_BIASES.iter().any(|slot| slot.load(Ordering::Relaxed) == self.bias)
    }

    /// Returns the memory of each segment of a kind.
    ///
    /// # Safety
    /// The results may be read only while the module is loaded.
    pub unsafe fn segment_bytes(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        self.segments_avma(kind).filter_map(|segment| {
            // SAFETY: passed on to the caller.
            unsafe { self.bytes_from(segment.start) }?.get(..(segment.end - segment.start) as usize)
        })
    }

    /// Returns the module's memory from `avma` to the end of that segment.
    ///
    /// # Safety
    /// The result may be read only while the module is loaded.
    pub unsafe fn bytes_from(&self, avma: u64) -> Option<&'static [u8]> {
        let segment = self.segments_avma(libc::PT_LOAD).find(|segment| segment.contains(&avma))?;
        // SAFETY: the range lies in one mapped segment; the caller answers for its lifetime.
        Some(unsafe { std::slice::from_raw_parts(avma as *const u8, (segment.end - avma) as usize) })
    }
}

/// A library that we opened for good, without adding its symbols to the program's.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    /// Call it only in a call by which the program starts to use that library or ours. The error is the loader's own.
    pub fn open(name: &Path) -> Result<Self, String> {
        let name = CString::new(name.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the name is a C string. dlerror describes this thread's failure, and clears it.
        unsafe {
            match libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL).addr() {
                0 => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()),
                handle => Ok(Self(handle)),
            }
        }
    }

    pub fn symbol_avma(self, name: &str) -> Option<u64> {
        // SAFETY: the handle is never closed.
        unsafe { look_up(self.0 as *mut c_void, &CString::new(name).ok()?, None) }
    }

    pub fn handle(self) -> usize {
        self.0
    }
}

fn segments(bias: u64, headers: &[libc::Elf64_Phdr], kind: u32) -> impl Iterator<Item = Range<u64>> {
    headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
        let start = bias.wrapping_add(header.p_vaddr);
        start..start + header.p_memsz
    })
}

struct ModuleInfo<'a> {
    name: &'a Path,
    bias: u64,
    headers: &'a [libc::Elf64_Phdr],
    /// How many modules the process has loaded so far.
    load_count: u64,
    unload_count: u64,
}

type Visitor<'a> = &'a mut dyn FnMut(&ModuleInfo) -> bool;

/// Stops when `visit` returns true. It runs under a lock of the loader's, which glibc does not reset in a forked child.
fn visit_modules(mut visit: Visitor) {
    unsafe extern "C" fn callback(module: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the argument given below. The loader's record has a C string and `dlpi_phnum` headers.
        unsafe {
            let module = &*module;
            (*visit.cast::<Visitor>())(&ModuleInfo {
                name: OsStr::from_bytes(CStr::from_ptr(module.dlpi_name).to_bytes()).as_ref(),
                bias: module.dlpi_addr,
                headers: std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()),
                load_count: module.dlpi_adds,
                unload_count: module.dlpi_subs,
            })
            .into()
        }
    }
    // SAFETY: `visit` outlives the call.
    super::fork::guarded(|| unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) });
}

/// The work must not allocate, because an allocator may take the loader's lock while it holds its own.
pub(super) fn under_loader_lock(mut work: impl FnMut()) {
    visit_modules(&mut |_| {
        work();
        true
    });
}

/// Returns how many modules have been unloaded so far. It takes a lock of the loader's.
pub fn unload_count() -> u64 {
    let mut count = 0;
    visit_modules(&mut |module| {
        count = module.unload_count;
        true
    });
    count
}

/// glibc's `struct dl_find_object` begins with flags and the mapping's start; this has room for the rest.
type FoundObject = [u64; 16];
type FindObject = unsafe extern "C" fn(*const c_void, *mut FoundObject) -> c_int;
static FIND_OBJECT: OnceLock<Option<FindObject>> = OnceLock::new();

/// Enables [`mapping_start_avma`]. `dlsym` waits for any `dlopen` under way, so this is not left to a launch.
pub fn look_up_fast_queries() {
    // SAFETY: glibc 2.35 and later export the function with this signature.
    FIND_OBJECT.get_or_init(|| unsafe {
        Some(std::mem::transmute::<u64, FindObject>(global_symbol_avma(c"_dl_find_object")?))
    });
}

/// Returns where the module that holds `avma` is mapped, without taking a lock. It is `None` before glibc 2.35.
#[inline]
pub fn mapping_start_avma(avma: u64) -> Option<u64> {
    let find_object = (*FIND_OBJECT.get()?)?;
    let mut found: FoundObject = [0; 16];
    // SAFETY: `found` is larger than the structure that glibc fills.
    (unsafe { find_object(avma as *const c_void, &mut found) } == 0).then_some(found[1])
}

/// Returns where the program's own lookup of a symbol would find it.
pub fn global_symbol_avma(name: &CStr) -> Option<u64> {
    // SAFETY: this handle is always valid.
    unsafe { look_up(libc::RTLD_DEFAULT, name, None) }
}

/// # Safety
/// The handle must be open, or be `RTLD_DEFAULT` or `RTLD_NEXT`.
pub(super) unsafe fn look_up(handle: *mut c_void, name: &CStr, version: Option<&CStr>) -> Option<u64> {
    // SAFETY: all are C strings.
    unsafe {
        let found = match version {
            Some(version) => libc::dlvsym(handle, name.as_ptr(), version.as_ptr()),
            None => libc::dlsym(handle, name.as_ptr()),
        };
        // The program must not find an error of ours. A success clears it, without formatting it as `dlerror` would.
        found.is_null().then(|| libc::dlsym(libc::RTLD_DEFAULT, c"dlerror".as_ptr()));
        (!found.is_null()).then_some(found as u64)
    }
}

pub fn program_entry_avma() -> u64 {
    // SAFETY: getauxval only reads the process's auxiliary vector.
    unsafe { libc::getauxval(libc::AT_ENTRY) }
}

pub fn own_module() -> Option<LoadedModule> {
    LoadedModule::containing(own_module as *const () as u64)
}

/// Returns the path that a runtime can load us by. `None` if we are a part of the program itself.
pub fn own_library_path() -> Option<PathBuf> {
    own_module().filter(|module| !module.is_program()).map(|library| library.path())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_module_is_read_only_until_it_is_unloaded() {
        // SAFETY: the library is glibc's, and nothing else here uses it.
        let handle = unsafe { libc::dlopen(c"libBrokenLocale.so.1".as_ptr(), libc::RTLD_LAZY) };
        let module = LoadedModule::with_file_name_prefix("libBrokenLocale").unwrap();
        assert_eq!((module.while_loaded(|| 1), module.while_relocated(|| 2)), (Some(1), Some(2)));
        // SAFETY: the handle is open.
        unsafe { libc::dlclose(handle) };
        assert_eq!((module.while_loaded(|| 1), module.while_relocated(|| 2)), (None, None));
    }

    #[test]
    fn a_child_that_is_forked_during_a_visit_can_make_its_own() {
        static IS_VISITING: AtomicBool = AtomicBool::new(false);
        super::super::fork::watch();
        let visitor = std::thread::spawn(|| {
            visit_modules(&mut |_| {
                IS_VISITING.store(true, Ordering::SeqCst);
                std::thread::sleep(std::time::Duration::from_millis(100));
                true
            })
        });
        while !IS_VISITING.load(Ordering::SeqCst) {
            std::thread::yield_now();
        }
        let mut status = -1;
        // SAFETY: the child only asks the loader, and exits.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::alarm(5);
                    unload_count();
                    libc::_exit(0)
                }
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        visitor.join().unwrap();
        assert_eq!(status, 0);
    }
}
