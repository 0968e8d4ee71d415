//! The tests that every [`Store`] must pass. [`store_suite!`](crate::store_suite) runs them.
//!
//! Each case gets an empty store, uses the trait alone, and panics at the first broken promise. A
//! case asks for nothing that the trait leaves open, such as who wins a race or when an expired
//! record goes. No case can cut the power, so durability is for a store's own tests to show.

#![allow(clippy::panic, clippy::unwrap_used, reason = "a case fails as any test does, by panicking")]

#[cfg(test)]
mod broken;
mod erasing;
mod events;
mod fixture;
mod races;
mod records;

use std::sync::Arc;

use super::interface::Store;

/// Public only because the expansion of `store_suite!` names each case.
#[doc(hidden)]
pub mod cases {
    pub use super::erasing::*;
    pub use super::events::*;
    pub use super::races::*;
    pub use super::records::*;
}

/// What the macro's expression may be: a store, or a store and something that must outlive the test.
/// Public only because the expansion of `store_suite!` names it.
#[doc(hidden)]
pub trait Fresh {
    type Guard;

    fn split(self) -> (Arc<dyn Store>, Self::Guard);
}

impl<S: Store> Fresh for S {
    type Guard = ();

    fn split(self) -> (Arc<dyn Store>, ()) {
        (Arc::new(self), ())
    }
}

impl<S: Store, G> Fresh for (S, G) {
    type Guard = G;

    fn split(self) -> (Arc<dyn Store>, G) {
        (Arc::new(self.0), self.1)
    }
}

/// Defines one test for each promise of [`Store`](crate::Store).
///
/// The expression runs inside each test, may `.await`, and gives an empty store. The calling crate
/// needs `tokio` with the features `macros` and `rt-multi-thread`.
///
/// ```
/// belay::store_suite!(belay::MemoryStore::new());
/// ```
///
/// To keep a directory or a server alive until the test ends, give a pair of the store and its
/// guard. Attributes before the expression go on every test.
///
/// ```
/// # async fn connect(_: &std::path::Path) -> belay::MemoryStore { belay::MemoryStore::new() }
/// belay::store_suite!(#[ignore = "needs a server"] {
///     let dir = tempfile::tempdir().unwrap();
///     (connect(dir.path()).await, dir)
/// });
/// ```
#[macro_export]
macro_rules! store_suite {
    // Attributes are taken one by one, since an `expr` would swallow them.
    (@attributes [$($taken:tt)*] #[$attribute:meta] $($rest:tt)+) => {
        $crate::store_suite!(@attributes [$($taken)* #[$attribute]] $($rest)+);
    };
    (@attributes $attributes:tt $fresh:expr $(,)?) => {
        $crate::store_suite!(@cases $attributes $fresh;
            events_come_back_byte_for_byte
            a_page_starts_and_ends_at_any_event
            an_unknown_session_is_empty
            an_append_needs_the_exact_head
            a_commit_is_all_or_nothing
            sessions_are_listed_in_byte_order
            values_come_back_byte_for_byte
            a_blob_is_kept_once_under_its_digest
            a_change_needs_the_exact_version
            an_absent_record_has_version_zero
            a_commit_needs_no_append
            a_commit_may_be_large
            a_scan_takes_its_prefix_literally
            a_scan_pages_in_byte_order
            a_record_is_never_dropped_early
            one_append_wins_a_head
            one_write_wins_a_record
            a_conflict_spares_its_neighbours
            a_checked_record_excludes_a_concurrent_write
            a_counter_loses_no_update
            a_page_and_its_head_are_one_snapshot
            a_dropped_commit_is_all_or_nothing
            an_erasure_replaces_just_its_lines
            a_session_is_removed_only_at_its_exact_head
            blobs_are_listed_in_order_and_deleted_with_their_commit
        );
    };
    (@cases $attributes:tt $fresh:expr; $($case:ident)+) => {
        $($crate::store_suite!(@case $attributes $fresh; $case);)+
    };
    (@case [$($attribute:tt)*] $fresh:expr; $case:ident) => {
        #[::tokio::test(flavor = "multi_thread")]
        $($attribute)*
        async fn $case() {
            let (store, _guard) = $crate::store::suite::Fresh::split($fresh);
            $crate::store::suite::cases::$case(store).await;
        }
    };
    (@ $($rest:tt)*) => {
        ::core::compile_error!("`store_suite!` takes any attributes, then one expression that makes an empty store");
    };
    ($($input:tt)+) => {
        $crate::store_suite!(@attributes [] $($input)+);
    };
}

#[cfg(test)]
mod tests {
    crate::store_suite!(crate::MemoryStore::new());

    #[test]
    fn the_macro_names_every_case() {
        let sources = [
            include_str!("erasing.rs"),
            include_str!("events.rs"),
            include_str!("races.rs"),
            include_str!("records.rs"),
        ];
        for rest in sources.iter().flat_map(|source| source.split("pub async fn ").skip(1)) {
            let (case, _) = rest.split_once('(').unwrap();
            assert!(include_str!("mod.rs").lines().any(|line| line.trim() == case), "{case}");
        }
    }
}
