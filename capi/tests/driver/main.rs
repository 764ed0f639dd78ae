//! Tests of the installed tree, from C and from the shell. `make test` stages the tree first.

mod check;
mod command;
mod conformance;
mod cuda;
mod generated;
mod gpu;
mod harness;
mod header;
mod intel;
mod isolated;
mod kernels;
mod life;
mod messages;
mod native;
mod programs;
mod tools;
