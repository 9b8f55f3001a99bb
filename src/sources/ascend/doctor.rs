//! The program by which `doctor` lists the devices, and keeps one busy.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, anyhow, ensure};
use guest::loader::Library;
use probe::{Handle, Probe, call, device_findings, keep_busy};

use crate::attach::LIBRARY_NAME;

const ELEMENTS: i64 = 1 << 20;
const FLOAT: i32 = 0;
const PLAIN_FORMAT: i32 = 2;

pub const PROBE: Probe = Probe {
    title: "Ascend",
    run,
    findings: |profile| device_findings(profile, false, Vec::new()),
    if_unrecorded: None,
};

fn run(busy_device: Option<usize>) -> Result<Vec<String>> {
    let acl = Library::open(LIBRARY_NAME.as_ref())
        .map_err(|_| anyhow!("there is no CANN ({LIBRARY_NAME}). Install it, and source its set_env.sh"))?;
    let (mut count, mut stream, mut memory) = (0, null_mut(), null_mut());
    // SAFETY: each signature and argument is as ACL specifies.
    unsafe {
        let status = call!(acl, aclInit(null() => *const c_char) -> i32);
        ensure!(status == 0, "aclInit failed with {status}. Check npu-smi and ASCEND_RT_VISIBLE_DEVICES");
        let Some(device) = busy_device else {
            call!(acl, aclrtGetDeviceCount(&mut count => &mut u32));
            let name = call!(acl, aclrtGetSocName() -> *const c_char);
            let name = if name.is_null() { c"Ascend" } else { CStr::from_ptr(name) };
            return Ok(vec![name.to_string_lossy().into(); count as usize]);
        };

        let operators =
            Library::open("libopapi.so".as_ref()).map_err(|cause| anyhow!("CANN has no operators: {cause}"))?;
        call!(acl, aclrtSetDevice(device as i32 => i32));
        call!(acl, aclrtCreateStream(&mut stream => &mut Handle));
        call!(acl, aclrtMalloc(&mut memory => &mut Handle, 4 * ELEMENTS as usize => usize, 0 => i32));
        let tensor = call!(operators, aclCreateTensor(
            &ELEMENTS => &i64, 1 => u64, FLOAT => i32, &1 => &i64, 0 => i64, PLAIN_FORMAT => i32, &ELEMENTS => &i64, 1 => u64,
            memory => Handle
        ) -> Handle);
        let mut workspace: Handle = null_mut();
        keep_busy(|| {
            let (mut bytes, mut executor) = (0, null_mut());
            call!(operators, aclnnInplaceZeroGetWorkspaceSize(tensor => Handle, &mut bytes => &mut u64, &mut executor => &mut Handle));
            if bytes > 0 && workspace.is_null() {
                call!(acl, aclrtMalloc(&mut workspace => &mut Handle, bytes as usize => usize, 0 => i32));
            }
            call!(operators, aclnnInplaceZero(workspace => Handle, bytes => u64, executor => Handle, stream => Handle));
            call!(acl, aclrtSynchronizeStream(stream => Handle));
            Ok(())
        })
    }
}
