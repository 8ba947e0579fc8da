//! Errors as `application/problem+json` (RFC 9457).

use axum::{
    Json,
    http::{
        HeaderValue, StatusCode,
        header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use windlass_shared::{
    finding::{Code, Finding},
    redact::redact,
    spec::SpecError,
    supply::CacheError,
};

use crate::{bootstrap::BinariesError, error::Error};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";
const MAX_REJECTION_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProblemCode {
    BadRequest,
    BadFile,
    Unauthorized,
    Forbidden,
    NoSuchCluster,
    NoSuchNode,
    NoSuchOperation,
    NoSuchToken,
    Cancelled,
    Interrupted,
    Busy,
    Host,
    Internal,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub code: ProblemCode,
    pub status: u16,
    pub detail: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// Where and why a cluster file is bad.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub file: Option<Box<serde_json::Value>>,
}

impl Problem {
    pub fn new(code: ProblemCode, detail: impl ToString) -> Self {
        let status = match code {
            ProblemCode::BadRequest => 400,
            ProblemCode::Unauthorized => 401,
            ProblemCode::NoSuchCluster
            | ProblemCode::NoSuchNode
            | ProblemCode::NoSuchOperation
            | ProblemCode::NoSuchToken => 404,
            ProblemCode::Forbidden => 403,
            ProblemCode::Cancelled | ProblemCode::Interrupted => 409,
            ProblemCode::BadFile => 422,
            ProblemCode::Busy => 429,
            ProblemCode::Internal => 500,
            ProblemCode::Host => 502,
        };
        Self { code, status, detail: detail.to_string(), findings: Vec::new(), file: None }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(ProblemCode::BadRequest, detail)
    }

    pub fn bad_file(error: &SpecError, file_name: &str, text: &str) -> Self {
        let file = Some(Box::new(serde_json::json!(error)));
        let finding = Finding::new(Code::BadFile, format!("Line {}: {}.", error.line, error.message)).fix(&error.hint);
        let findings = vec![finding.evidence(text.lines().nth(error.line.saturating_sub(1)).map(redact))];
        Self { file, findings, ..Self::new(ProblemCode::BadFile, error.render(file_name, text)) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::NoSuchCluster(_) => Self::new(ProblemCode::NoSuchCluster, error),
            Error::NoSuchNode(_) => Self::new(ProblemCode::NoSuchNode, error),
            Error::NoSuchOperation(_) => Self::new(ProblemCode::NoSuchOperation, error),
            Error::NoSuchToken(_) => Self::new(ProblemCode::NoSuchToken, error),
            Error::Cancelled => Self::new(ProblemCode::Cancelled, error),
            Error::Interrupted(_) => Self::new(ProblemCode::Interrupted, error),
            Error::File(CacheError::Disk { .. }) => Self::new(ProblemCode::Internal, error),
            Error::File(CacheError::TooLarge) => Self { status: 413, ..Self::bad_request(error) },
            Error::NoOrphan(_) | Error::Setting(_) | Error::File(_) => Self::bad_request(error),
            Error::Agent(error) => error.into(),
            Error::Host(finding) => {
                Self { findings: vec![Finding::clone(&finding)], ..Self::new(ProblemCode::Host, &finding.summary) }
            }
            _ => Self::new(ProblemCode::Internal, error),
        }
    }
}

impl From<BinariesError> for Problem {
    fn from(error: BinariesError) -> Self {
        match error {
            BinariesError::Invalid(_) | BinariesError::Unknown(_) => Self::bad_request(error),
            BinariesError::Io(_) | BinariesError::Store(_) => Self::new(ProblemCode::Internal, error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

/// Gives the plain-text refusals of axum's router and extractors the same form.
pub(super) async fn from_rejection(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error() || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE) {
        return response;
    }
    let allowed = response.headers().get(ALLOW).map(|methods| [(ALLOW, methods.clone())]);
    let text = axum::body::to_bytes(response.into_body(), MAX_REJECTION_BYTES).await.unwrap_or_default();
    let detail = if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into_owned() };
    (allowed, Problem { status: status.as_u16(), ..Problem::bad_request(detail) }).into_response()
}
