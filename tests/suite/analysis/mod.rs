//! Tests of the analyses and their outputs, most of them on traces whose figures are known beforehand.

pub mod traces;
