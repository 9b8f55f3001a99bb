//! Tests of the built command and library, on real OpenCL runtimes. `make test` sets those up.

mod analysis;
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
mod intel;
mod kineto;
mod lifecycle;
mod opencl;
mod outputs;
mod packages;
mod python;
mod pytorch;
mod stacks;
mod sycl;
