//! The limits on a client, which are the same over stdio and HTTP.

/// The largest message that a client may send.
pub(super) const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// How many requests may be in flight.
pub(super) const REQUESTS_MAX: usize = 1024;
