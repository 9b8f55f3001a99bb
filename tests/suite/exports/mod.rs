//! The formats `pprof` and `chrome`, read back by the programs that they are for.

mod chrome;
mod pprof;
mod readers;
