//! Translation of device code for Davit.

pub mod ptx;
