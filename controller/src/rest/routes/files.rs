//! The routes through which the content of archives and snapshots reaches the controller.

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::{Path, State},
    http::StatusCode,
};
use windlass_shared::{
    digest::Digest,
    supply::{Cache, CacheError},
};

use crate::{
    error::Error,
    rest::{
        Api, Problem,
        bodies::{Binary, Files},
        json::Exact,
    },
    store::Keeping,
};

/// Which of these files the controller lacks.
#[utoipa::path(post, path = "/v1/files/missing", request_body = Files,
    responses((status = 200, description = "Those to put.", body = Files)))]
pub async fn missing_files(State(api): State<Api>, Exact(asked): Exact<Files>) -> Result<Json<Files>, Problem> {
    let (files, mut missing) = (api.controller.files(), Vec::new());
    for digest in asked.files {
        if !api.controller.store().has_blob(&digest, files).await? {
            missing.push(digest);
        }
    }
    files.prune();
    Ok(Json(Files { files: missing }))
}

/// Keeps a blob of an archive, or a snapshot, of up to 8 GiB.
#[utoipa::path(put, path = "/v1/files/{sha256}", params(("sha256" = Digest, Path)),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 204, description = "It has that digest.")))]
pub async fn add_file(State(api): State<Api>, Path(sha256): Path<Digest>, body: Body) -> Result<StatusCode, Problem> {
    if body.size_hint().lower() > Cache::MAX_FILE_BYTES {
        return Err(Error::from(CacheError::TooLarge).into());
    }
    let files = api.controller.files();
    files.write(&sha256, 0, body.into_data_stream()).await.map_err(Error::from)?;
    let path = files.finish(&sha256).await.map_err(Error::from)?;
    api.controller.store().share_blob(&sha256, &path, Keeping::WhileUsed).await?;
    Ok(StatusCode::NO_CONTENT)
}
