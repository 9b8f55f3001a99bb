//! Tests of the analyses and their outputs, most of them on traces whose figures are known beforehand.

mod advice;
mod expected;
mod selection;
mod steps;
mod tables;
pub mod traces;
