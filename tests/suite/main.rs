//! Tests of the built command and library, on real OpenCL runtimes. `make test` sets those up.

mod aarch64;
mod analysis;
mod ascend;
mod attribution;
mod clients;
mod command;
mod control;
mod cuda;
mod damage;
mod diff;
mod doctor;
mod embedding;
mod exports;
mod harness;
mod html;
mod intel;
mod kineto;
mod lifecycle;
mod msprof;
mod opencl;
mod outputs;
mod packages;
mod python;
mod pytorch;
mod stacks;
mod sycl;
