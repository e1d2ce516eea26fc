//! After a change to a lower bound, run `cargo update NAME --precise VERSION` in this folder.

#![cfg(test)]

mod manifests;
mod payments;
