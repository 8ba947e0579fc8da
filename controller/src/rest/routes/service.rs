//! The routes about the controller itself.

use std::{sync::LazyLock, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use serde_json::Value;
use tokio::time::timeout;
use windlass_shared::{metrics::MEDIA_TYPE, spec};

use crate::rest::{Api, Problem, ProblemCode, bodies::Template};

const HEALTH_LIMIT: Duration = Duration::from_secs(3);

/// Whether this controller can reach its database.
#[utoipa::path(get, path = "/healthz", responses((status = 204, description = "It can.")))]
pub async fn healthz(State(api): State<Api>) -> Result<StatusCode, Problem> {
    // The cause is not for those who have no token.
    let answers = timeout(HEALTH_LIMIT, api.controller.store().answers()).await.ok().and_then(Result::ok);
    answers.ok_or_else(|| Problem::new(ProblemCode::Internal, "the database does not answer"))?;
    Ok(StatusCode::NO_CONTENT)
}

/// This document.
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = 200, description = "OpenAPI 3.1.", body = Object)))]
pub async fn openapi() -> impl IntoResponse {
    static TEXT: LazyLock<String> = LazyLock::new(|| serde_json::json!(super::document()).to_string());
    ([(CONTENT_TYPE, "application/json")], TEXT.as_str())
}

/// A commented cluster file to start from.
#[utoipa::path(get, path = "/v1/cluster-file/template", responses((status = 200, description = "Its text.", body = Template)))]
pub async fn template() -> Json<Template> {
    Json(Template { file: spec::TEMPLATE.into() })
}

/// The cluster file's schema, for editors.
#[utoipa::path(get, path = "/v1/cluster-file/schema", responses((status = 200, description = "JSON Schema.", body = Object)))]
pub async fn schema() -> Json<Value> {
    Json(spec::json_schema())
}

/// Metrics of this controller, and of all clusters as it has last seen them.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "For Prometheus.", body = String)))]
pub async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse, Problem> {
    Ok(([(CONTENT_TYPE, MEDIA_TYPE)], api.metrics.text(&api.watch.all().await?)))
}
