//! Sends a session's signed bundle and its blobs as one tar archive.

use std::fs::File;
use std::io::{self, Seek as _};
use std::path::Path;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse as _;
use belay::SessionId;
use tokio_util::io::ReaderStream;

use super::answer::{Answer, ApiError};
use super::middleware::ApiRequest;

pub(super) async fn export(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id: SessionId = request.path_param().await?;
    let key = request.state.evidence_key.as_ref().ok_or_else(|| {
        ApiError::invalid("the service has no key to sign with; give it an `evidence_key`")
            .with_status(StatusCode::NOT_IMPLEMENTED)
    })?;
    let folder = tempfile::tempdir().map_err(packing_failed)?;
    request.operator().export(&id, key, folder.path().join(format!("{id}.json")), drop).await?;
    let packed = tokio::task::spawn_blocking(move || pack(folder.path())).await;
    let archive = tokio::fs::File::from_std(packed.map_err(io::Error::from).flatten().map_err(packing_failed)?);
    Ok(Answer::Raw(
        ([(CONTENT_TYPE, "application/x-tar")], Body::from_stream(ReaderStream::new(archive))).into_response(),
    ))
}

/// Packs a folder into an anonymous temporary file, which the system removes once it has been sent and closed.
fn pack(folder: &Path) -> io::Result<File> {
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            archive.append_dir_all(entry.file_name(), entry.path())?
        } else {
            archive.append_path_with_name(entry.path(), entry.file_name())?
        }
    }
    let mut file = archive.into_inner()?;
    file.rewind()?;
    Ok(file)
}

fn packing_failed(error: io::Error) -> ApiError {
    ApiError::invalid(format!(
        "the bundle could not be packed ({}); check the service's temporary folder",
        error.kind()
    ))
    .with_status(StatusCode::INTERNAL_SERVER_ERROR)
}
