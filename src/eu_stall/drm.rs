//! A GPU's render node, and what its two drivers have in common.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use format::remedies::{Remedy, with_remedy};

const VERSION: u32 = 0xc040_6400;
const ENABLE_STREAM: u32 = 0x6900;

/// The numbers are the domain, bus, device and function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PciAddress(pub [u32; 4]);

pub struct RenderNode(File);

impl RenderNode {
    /// The error is a reason for the user.
    pub fn open(PciAddress([domain, bus, device, function]): PciAddress) -> Result<Self, String> {
        let folder = format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.{function:x}/drm");
        let mut names = std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let name = names
            .find(|name| name.as_encoded_bytes().starts_with(b"renderD"))
            .ok_or_else(|| with_remedy(format!("{folder} names no render node"), Remedy::ProvideRenderNode))?;
        let path = format!("/dev/dri/{}", name.display());
        let file = File::options().read(true).write(true).open(&path);
        file.map(Self).map_err(|error| with_remedy(format!("cannot open {path}: {error}"), Remedy::AllowRenderNode))
    }

    pub fn driver_name(&self) -> io::Result<String> {
        let mut name = [0_u8; 32];
        let mut version = [0, 0, name.len() as u64, address_of(&mut name), 0, 0, 0, 0];
        // SAFETY: this is the request's structure, and `name` has the room that it states.
        unsafe { self.request(VERSION, &mut version) }?;
        Ok(String::from_utf8_lossy(&name[..name.len().min(version[2] as usize)]).into())
    }

    /// # Safety
    /// `argument` must be the request's structure, and the addresses in it valid for what the driver does there.
    pub unsafe fn request<T>(&self, request: u32, argument: &mut T) -> io::Result<i32> {
        // SAFETY: passed on to the caller.
        unsafe { control(&self.0, request, std::ptr::from_mut(argument).cast()) }
    }

    /// # Safety
    /// As for [`Self::request`], which must be one that returns a descriptor.
    pub unsafe fn open_stream<T>(&self, request: u32, argument: &mut T) -> io::Result<File> {
        // SAFETY: passed on to the caller. The descriptor is new, and has no other owner.
        let stream = unsafe { File::from_raw_fd(self.request(request, argument)?) };
        // SAFETY: neither call touches memory.
        unsafe {
            if libc::fcntl(stream.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) != 0 {
                return Err(io::Error::last_os_error());
            }
            control(&stream, ENABLE_STREAM, std::ptr::null_mut())?;
        }
        Ok(stream)
    }
}

/// Returns an address in the form that the fields of a request take.
pub fn address_of<T: ?Sized>(place: &mut T) -> u64 {
    std::ptr::from_mut(place).expose_provenance() as u64
}

/// # Safety
/// As for [`RenderNode::request`].
unsafe fn control(file: &File, request: u32, argument: *mut c_void) -> io::Result<i32> {
    loop {
        // SAFETY: passed on to the caller.
        match (unsafe { libc::ioctl(file.as_raw_fd(), request.into(), argument) }, io::Error::last_os_error()) {
            (-1, error) if error.kind() == io::ErrorKind::Interrupted => {}
            (-1, error) => return Err(error),
            (result, _) => return Ok(result),
        }
    }
}

/// Says why a stream did not open, and what to do. `allow` names the driver's switch for unprivileged users.
pub fn explain_refusal(error: &io::Error, allow: Remedy) -> String {
    match error.raw_os_error() {
        Some(libc::EACCES) => with_remedy("this user may not read the GPU's counters (EACCES)", allow),
        Some(libc::EBUSY) => with_remedy(
            "another process is sampling this GPU (EBUSY), and each tile serves only one",
            Remedy::StopOtherSampler,
        ),
        Some(libc::ENODEV | libc::EPERM) => {
            with_remedy(format!("the kernel offers no stall sampling on this GPU: {error}"), Remedy::UseWholeGpu)
        }
        _ => format!("the kernel refused: {error}"),
    }
}
