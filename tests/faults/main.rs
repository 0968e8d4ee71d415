//! Real faults, met by real processes. The tools keep a synced record of their own, and every test
//! ends by comparing it with the stored events and with what the processes were told.
//!
//! A test sets up a [`rig::Site`] and sends orders to copies of this binary, which run [`child`].

#![cfg(unix)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

/// Runs each named function of a [`rig::Site`] as a test on SQLite, and as another on PostgreSQL.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                super::$test(crate::rig::Site::sqlite);
            })*
        }

        mod postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $test() {
                super::$test(crate::rig::Site::postgres);
            })*
        }
    };
}

mod bad_file;
mod bad_server;
mod child;
mod control;
mod kills;
mod races;
mod rig;
mod world;
