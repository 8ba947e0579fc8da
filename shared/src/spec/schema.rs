//! Holds a tree against the fields and types of `schema.yaml`, and gives its JSON.
//!
//! kubeadm and the kubelet only warn of a field that they do not know, so a misspelt one would be lost.

use std::sync::LazyLock;

use serde_json::Value as Json;

use super::{
    Object,
    error::{Position, Result, SpecError, choose, quoted, suggest},
    tree::{Tree, Value},
    yaml,
};

pub(super) static SHAPES: LazyLock<Tree> =
    LazyLock::new(|| yaml::read(include_str!("schema.yaml")).expect("the schema is valid YAML").remove(0));

/// `tree` as a document of this kind, which the schema must have.
pub fn conform(tree: &Tree, kind: &str) -> Result<Object> {
    object(tree, SHAPES.get(kind).expect("the schema has every kind"), kind)
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// A flag's name without its dashes.
pub fn flag(at: Position, text: &str) -> Result<&str> {
    let name = text.trim_start_matches('-');
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        let hint = "write the name alone, as in `max-open-files`, and the value apart from it";
        return Err(at.error(format!("{} is not a flag's name", quoted(text)), hint));
    }
    Ok(name)
}

fn value(tree: &Tree, shape: &Tree, name: &str) -> Result<Json> {
    match (&shape.value, &tree.value) {
        (Value::Map(_), _) => object(tree, shape, name).map(Json::Object),
        (Value::List(item), Value::List(items)) => items.iter().map(|tree| value(tree, &item[0], name)).collect(),
        (Value::List(item), _) => {
            let keys: Vec<_> = item[0].fields().iter().map(|field| format!("{}: ...", field.key)).collect();
            let example = if keys.is_empty() { "...".to_owned() } else { format!("{{{}}}", keys.join(", ")) };
            Err(mismatch(tree, name, "a list", &format!("put each entry on a line of its own, as `- {example}`")))
        }
        _ if shape.text() == "any" => Ok(untyped(tree)),
        (_, Value::Scalar { .. }) => scalar(tree, shape.text(), name),
        (_, Value::Null) => Err(tree.at.error(format!("{} has an empty entry", quoted(name)), "fill it or remove it")),
        _ => Err(mismatch(tree, name, "a single value", "check the indentation, or put the value in quotes")),
    }
}

fn object(tree: &Tree, shape: &Tree, name: &str) -> Result<Object> {
    let Value::Map(fields) = &tree.value else {
        return Err(mismatch(tree, name, "a map", "write `key: value` pairs, with a space after each colon"));
    };
    let mut object = Object::new();
    for field in fields {
        let Some(known) = shape.fields().iter().find(|known| known.key == field.key || known.key == "*") else {
            let keys: Vec<_> = shape.fields().iter().map(|known| known.key.as_str()).collect();
            let message = format!("unknown field {} in {}", quoted(&field.key), quoted(name));
            return Err(field.at.error(message, suggest(&field.key, &keys)));
        };
        if field.value.is_null() {
            continue;
        }
        let json = value(&field.value, &known.value, &field.key)?;
        // An empty section says nothing, but `evictionHard: {}` clears defaults and `tracing: {}` turns tracing on.
        let is_section = known.value.get("*").is_none() && known.key != "tracing";
        if !(is_section && json.as_object().is_some_and(Object::is_empty)) {
            object.insert(field.key.clone(), json);
        }
    }
    Ok(object)
}

fn scalar(tree: &Tree, kind: &str, name: &str) -> Result<Json> {
    let text = tree.text();
    let (json, expected, example) = match kind {
        "text" => return Ok(text.into()),
        "flag" => return flag(tree.at, text).map(Json::from),
        "bool" => (boolean(text).map(Json::from), "true or false", "true"),
        "int" => (text.parse::<i64>().ok().map(Json::from), "a whole number", "10"),
        "number" => (number(text), "a number", "0.5"),
        "duration" => (is_duration(text).then(|| text.into()), "a duration in h, m, s or ms", "1h30m"),
        // Kubernetes reads an empty choice as its default.
        _ if text.is_empty() => return Ok(text.into()),
        choices => return choose(tree.at, name, text, &choices.split('|').collect::<Vec<_>>()).map(Json::from),
    };
    json.ok_or_else(|| mismatch(tree, name, expected, &format!("write a value such as `{example}`")))
}

fn number(text: &str) -> Option<Json> {
    let float = || serde_json::Number::from_f64(text.parse().ok()?).map(Json::Number);
    text.parse::<i64>().ok().map(Json::from).or_else(float)
}

/// Go's `time.ParseDuration`, which also refuses what 64 bits of nanoseconds cannot hold.
fn is_duration(text: &str) -> bool {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let amounts = digits.split(|c| !is_numeric(c)).filter(|amount| !amount.is_empty());
    let mut units = digits.split(is_numeric).filter(|unit| !unit.is_empty());
    let nanoseconds = amounts.map(|amount| {
        let unit = match units.next()? {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        Some(amount.parse::<f64>().ok()? * unit)
    });
    let total: Option<f64> = nanoseconds.sum();
    digits == "0" || digits.starts_with(is_numeric) && total.is_some_and(|total| total < i64::MAX as f64)
}

fn untyped(tree: &Tree) -> Json {
    match &tree.value {
        Value::Null => Json::Null,
        Value::Scalar { text, quoted: true } => text.as_str().into(),
        Value::Scalar { text, .. } => {
            text.parse().ok().map(Json::Bool).or_else(|| number(text)).unwrap_or_else(|| text.as_str().into())
        }
        Value::List(items) => items.iter().map(untyped).collect(),
        Value::Map(fields) => fields.iter().map(|field| (field.key.clone(), untyped(&field.value))).collect(),
    }
}

fn mismatch(tree: &Tree, name: &str, expected: &str, hint: &str) -> SpecError {
    let found = match &tree.value {
        Value::Null => "empty".to_owned(),
        Value::Scalar { text, .. } => quoted(text),
        Value::List(_) => "a list".to_owned(),
        Value::Map(_) => "a map".to_owned(),
    };
    tree.at.error(format!("{} must be {expected}, not {found}", quoted(name)), hint)
}

#[cfg(test)]
mod tests {
    use super::is_duration;

    #[test]
    fn durations_are_those_of_go() {
        for good in ["0", "0s", "1h30m", "1.5h", ".5s", "-2ms", "87600h0m0s"] {
            assert!(is_duration(good), "{good}");
        }
        for bad in ["", "10", "1d", "h", "1h30", "1 h", "1.2.3s", "s1", "3000000h"] {
            assert!(!is_duration(bad), "{bad}");
        }
    }
}
