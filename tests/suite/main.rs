//! Tests of the built command and library. `tiers.txt` says which target of the Makefile runs each.

// This replaces `#[test]` in every module. The built-in attribute would leave its function out of this runner.
#[macro_use]
extern crate test_attribute;

mod aarch64;
mod analysis;
mod ascend;
mod attribution;
mod bounded;
mod budget;
mod clients;
mod command;
mod compilations;
mod control;
mod cuda;
mod damage;
mod diff;
mod doctor;
mod efficiency;
mod embedding;
mod exports;
mod harness;
mod hazards;
mod help;
mod host;
mod html;
mod intel;
mod kineto;
mod lifecycle;
mod module_paths;
mod msprof;
mod opencl;
mod outputs;
mod packages;
mod process_groups;
mod python;
mod python_module;
mod pytorch;
mod pytorch_interfaces;
mod room;
mod runner;
mod screen;
mod source;
mod stacks;
mod sycl;
mod tasks;
mod tiers;
mod unfinished;
mod untrusted;

fn main() -> std::process::ExitCode {
    runner::main()
}
