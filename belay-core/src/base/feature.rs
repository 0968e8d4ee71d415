//! The cargo features that a file or a host can need at run time. Each is the remedy to give if this build lacks the
//! feature, and `None` if it has it.

macro_rules! remedy_if_absent {
    ($name:literal) => {
        if cfg!(feature = $name) { None } else { Some(concat!("build `belay-core` with its feature `", $name, "`")) }
    };
}

pub(crate) const NO_SCHEMAS: Option<&str> = remedy_if_absent!("schemas");
pub(crate) const NO_SEALING: Option<&str> = remedy_if_absent!("sealing");
pub(crate) const NO_TIME_ZONES: Option<&str> = remedy_if_absent!("time-zones");
