//! A JSON body that has exactly the shape that the OpenAPI document gives it.

use axum::{
    Json,
    extract::{FromRequest, Request, rejection::JsonRejection},
    response::{IntoResponse, Response},
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error as _},
};
use serde_json::{Number, Value, value::RawValue};

use super::Problem;

/// serde also reads a list as a struct, so that `[]` would be an order with all its defaults.
pub struct Exact<T>(pub T);

impl<T: DeserializeOwned + Serialize, S: Send + Sync> FromRequest<S> for Exact<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let Json(text) =
            Json::<Box<RawValue>>::from_request(request, state).await.map_err(JsonRejection::into_response)?;
        let Json(body) = Json::<T>::from_bytes(text.get().as_bytes()).map_err(JsonRejection::into_response)?;
        let Json(sent) = Json::from_bytes(text.get().as_bytes()).map_err(JsonRejection::into_response)?;
        match misshapen(&sent, &serde_json::json!(body)) {
            Some(place) => Err(Problem::bad_request(format!("body{place} has the wrong JSON type")).into_response()),
            None => Ok(Self(body)),
        }
    }
}

/// To JSON Schema, `60.0` is an integer too.
pub fn whole<'de, D: Deserializer<'de>, T: DeserializeOwned>(source: D) -> Result<T, D::Error> {
    let number = Option::<Number>::deserialize(source)?;
    let whole = number.as_ref().filter(|it| it.is_f64()).and_then(Number::as_f64).filter(|it| it.fract() == 0.0);
    T::deserialize(whole.map_or_else(|| number.into(), |it| Value::from(it as i64))).map_err(D::Error::custom)
}

fn misshapen(sent: &Value, read: &Value) -> Option<String> {
    match (sent, read) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().find_map(|(name, value)| Some(format!(".{name}{}", misshapen(value, read.get(name)?)?)))
        }
        (Value::Array(items), Value::Array(others)) => {
            items.iter().zip(others).find_map(|(item, other)| Some(format!("[]{}", misshapen(item, other)?)))
        }
        (Value::Object(_) | Value::Array(_), _) => Some(String::new()),
        _ => None,
    }
}
