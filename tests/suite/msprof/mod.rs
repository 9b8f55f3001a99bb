//! The output of msprof and of torch_npu's profiler.
