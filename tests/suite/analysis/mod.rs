//! Tests of the analyses and their outputs, most of them on traces whose figures are known beforehand.

mod advice;
mod distributed;
mod expected;
mod listing;
mod memory;
mod modules;
pub mod recorded;
mod recorded_pytorch;
mod selection;
mod steps;
mod tables;
pub mod traces;
