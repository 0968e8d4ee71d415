//! What everything else is made of: digests, time, ids, errors, limits, JSON, principals and effects.

pub(crate) mod alias;
pub(crate) mod difference;
pub(crate) mod digest;
pub(crate) mod effect;
pub(crate) mod error;
pub(crate) mod escape;
pub(crate) mod exact;
pub(crate) mod feature;
pub(crate) mod id;
pub(crate) mod identity;
pub(crate) mod json;
pub(crate) mod limits;
pub(crate) mod permit_id;
pub(crate) mod principal;
pub(crate) mod ranges;
pub(crate) mod reference;
pub(crate) mod server_name;
pub(crate) mod shared_error;
pub(crate) mod strict;
pub(crate) mod suggest;
pub(crate) mod time;
