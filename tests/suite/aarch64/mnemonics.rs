//! Disassembles a real library for aarch64.

use std::collections::BTreeMap;

use symbols::device::DeviceImage;

use super::emulated::cross_tool;
use crate::harness::*;

#[test]
fn aarch64_mnemonics_and_branch_targets_are_those_of_objdump() {
    let path = dependency("aarch64-toolchain/aarch64-conda-linux-gnu/sysroot/lib64/libm.so.6");
    let listing = stdout(&succeed(cross_tool("objdump").args(["-d", "--no-show-raw-insn"]).arg(&path)));
    let bytes = std::fs::read(path).unwrap();
    let image = DeviceImage::parse(&bytes).unwrap();
    let (mut equal, mut branches, mut unequal) = (0, 0, BTreeMap::<_, u32>::new());
    for line in listing.lines() {
        let [address, theirs, operands] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        let svma = u64::from_str_radix(address.trim_matches([' ', ':']), 16).unwrap();
        let ours = image.instruction(svma);
        // Two conditions have two names each.
        if ours.mnemonic == Some(theirs.replace("b.cc", "b.lo").replace("b.cs", "b.hs")) {
            equal += 1;
        } else if !theirs.starts_with('.') {
            *unequal.entry((theirs, ours.mnemonic)).or_default() += 1;
        }
        let target = (theirs == "b.ne").then(|| u64::from_str_radix(operands.split(' ').next().unwrap(), 16).unwrap());
        if let Some(target_offset) = target.and_then(|target| target.checked_sub(svma - ours.offset)) {
            assert_eq!(ours.text.unwrap(), format!("b.ne {target_offset:#x}"));
            branches += 1;
        }
    }
    assert!(equal > 50_000 && branches > 100 && unequal.is_empty(), "{equal} equal, {branches} branches, {unequal:?}");
}
