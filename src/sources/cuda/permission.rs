//! Finds out whether this process may read the GPU's counters. Trying is no option, because CUPTI answers a refusal by
//! shutting itself down, tracing included.

const CAP_SYS_ADMIN: u32 = 21;
const CAP_PERFMON: u32 = 38;
/// This is the CUDA version that the R565 driver reports.
const FIRST_DRIVER_WITH_PERFMON: u32 = 12070;

pub fn counters_are_forbidden(driver_version: u32) -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    forbids(
        &read("/proc/driver/nvidia/params"),
        &read("/proc/self/status"),
        &read("/proc/self/uid_map"),
        driver_version,
    )
}

fn forbids(driver_parameters: &str, status: &str, uid_map: &str, driver_version: u32) -> bool {
    let field =
        |text: &str, name| u64::from_str_radix(text.lines().find_map(|line| line.strip_prefix(name))?.trim(), 16).ok();
    // Capabilities inside a user namespace mean nothing to the driver.
    let is_outermost = uid_map.is_empty() || uid_map.split_whitespace().eq(["0", "0", "4294967295"]);
    let has =
        |capability: u32| is_outermost && field(status, "CapEff:").is_some_and(|bits| bits >> capability & 1 == 1);
    field(driver_parameters, "RmProfilingAdminOnly:") == Some(1)
        && !(has(CAP_SYS_ADMIN) || (has(CAP_PERFMON) && driver_version >= FIRST_DRIVER_WITH_PERFMON))
}

#[cfg(test)]
mod tests {
    use super::forbids;

    #[test]
    fn a_restricting_driver_needs_a_capability_of_the_outermost_namespace() {
        let (restricted, open) = ("Mobile: 4294967295\nRmProfilingAdminOnly: 1\n", "RmProfilingAdminOnly: 0\n");
        let (host, rootless) = ("         0          0 4294967295\n", "         0       1000          1\n");
        let [user, docker_root, root, perfmon] =
            ["0000000000000000", "00000000a80425fb", "000001ffffffffff", "0000004000000000"]
                .map(|bits| format!("CapEff:\t{bits}\n"));
        assert!(forbids(restricted, &user, host, 13000) && forbids(restricted, &docker_root, host, 13000));
        assert!(!forbids(restricted, &root, host, 13000) && forbids(restricted, &root, rootless, 13000));
        assert!(!forbids(restricted, &perfmon, host, 13000) && forbids(restricted, &perfmon, host, 12040));
        assert!(!forbids(open, &user, host, 13000) && !forbids("", &user, host, 13000));
    }
}
