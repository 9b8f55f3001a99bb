//! Compiles our declarations of CUPTI's structures against NVIDIA's headers.

use std::process::Command;

use ::cuda::layout::{InstructionData, SampleData, Setting, assertions};

use crate::harness::*;

const PREAMBLE: &str = "#include <stddef.h>\n#include <cupti.h>\n#include <cupti_pcsampling.h>
    #if CUPTI_API_VERSION >= 130400\ntypedef CUpti_ActivityKernel13 NewestKernel;
    #elif CUPTI_API_VERSION >= 130000\ntypedef CUpti_ActivityKernel10 NewestKernel;
    #else\ntypedef CUpti_ActivityKernel9 NewestKernel;\n#endif
    _Static_assert(offsetof(CUpti_ActivityMemcpy6, graphNodeId) == offsetof(CUpti_ActivityMemcpy5, graphNodeId), \"\");
    _Static_assert(offsetof(cuLaunchKernelEx_params, f) == 8 && offsetof(cuLaunchKernel_params, f) == 0, \"\");";

#[test]
fn every_field_and_constant_is_as_in_the_headers_of_cuda_12_and_13() {
    let sizes = [
        ("CUpti_PCSamplingData", size_of::<SampleData>()),
        ("CUpti_PCSamplingPCData", size_of::<InstructionData>()),
        ("CUpti_PCSamplingConfigurationInfo", size_of::<Setting>()),
    ];
    let sizes = sizes.map(|(name, bytes)| format!("_Static_assert(sizeof({name}) == {bytes}, \"{name}\");"));
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let oldest = ["12/nvidia/cuda_cupti", "12/nvidia/cuda_runtime", "12/nvidia/cuda_nvcc"];
    for (wheels, can_share) in [(&oldest[..], false), (&["13/nvidia/cu13"], false), (&["13.5/nvidia/cu13"], true)] {
        let mut assertions = assertions();
        assertions.retain(|assertion| can_share || !assertion.contains("CUpti_SubscriberParams"));
        std::fs::write(&source, [&[PREAMBLE.into()], &sizes[..], &assertions].concat().join("\n")).unwrap();
        let folders =
            wheels.iter().map(|wheel| format!("-I{}", dependency(&format!("cuda/{wheel}/include")).display()));
        succeed(Command::new("cc").arg("-fsyntax-only").args(folders).arg(source.path()));
    }
}
