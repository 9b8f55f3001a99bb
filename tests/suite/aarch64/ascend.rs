//! The Ascend backend's stubs and hooks, in each way of binding.

use super::emulated::*;
use crate::ascend::toolkit::{BY_EVENTS, Toolkit, assert_work};
use crate::ascend::work::{BINDINGS, OPERATORS_BY_EVENTS, OPERATORS_BY_MSPTI, scalings};
use crate::harness::*;

#[test]
fn every_launch_has_its_stack_and_time_in_every_binding() {
    let signing = || {
        let mut gcc = cross_tool("gcc");
        gcc.arg("-mbranch-protection=standard");
        gcc
    };
    let toolkit = Toolkit::build("ascend-aarch64", signing, false);
    let by_events = [&OPERATORS_BY_EVENTS[..], &scalings("aclrtLaunchSIMTKernelWithArgsArray")].concat();
    let by_mspti = [&OPERATORS_BY_MSPTI[..], &scalings("scale")].concat();
    for (binding, variables) in BINDINGS {
        for (timing, expected) in [(BY_EVENTS, &by_events), (&[], &by_mspti)] {
            let machine = Emulated::new(System::Recent);
            let mut app = machine.profiled(toolkit.0.join(binding));
            succeed(app.args(["operators", "kernels"]).envs([variables, timing].concat()));
            assert_work(&machine, expected);
        }
    }
}
