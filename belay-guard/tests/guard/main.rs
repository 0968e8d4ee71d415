//! All tests of this crate that use it from outside, in one binary.

#![cfg(test)]

mod proving;
