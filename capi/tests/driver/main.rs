//! Tests of the installed tree, from C and from the shell. `make test` stages the tree first.

mod abi;
mod check;
mod cluster;
mod command;
mod compilers;
mod conformance;
mod cuda;
mod fortran;
mod generated;
mod generated_kernels;
mod gpu;
mod harness;
mod header;
mod intel;
mod isolated;
mod kernels;
mod life;
mod manual;
mod messages;
mod native;
mod package;
mod programs;
mod sanitizers;
mod structure;
mod teams;
mod tools;
