//! Random bytes for ids, nonces and keys.

use belay_core::{Code, Error, RequestId};

/// Fills a buffer, in place of the operating system.
pub(crate) type Random = Box<dyn Fn(&mut [u8]) + Send + Sync>;

/// Makes a random id for [`Call::request_id`](crate::Call::request_id).
///
/// # Errors
/// If the system gives no random bytes.
pub fn new_request_id() -> Result<RequestId, Error> {
    random().map(RequestId::from_seed)
}

/// Takes bytes from `source`, or from the operating system if there is no source.
pub(crate) fn random_from<const N: usize>(source: Option<&Random>) -> Result<[u8; N], Error> {
    let Some(fill) = source else { return random() };
    let mut bytes = [0; N];
    fill(&mut bytes);
    Ok(bytes)
}

/// Takes bytes from the operating system.
pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let failed = |error| {
        Error::new(
            Code::Internal,
            format!("the system gives no random bytes ({error}); allow this process to ask for them"),
        )
    };
    getrandom::fill(&mut bytes).map_err(failed)?;
    Ok(bytes)
}
