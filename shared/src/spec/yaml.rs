//! From text to trees: aliases and `<<` merges are resolved, within limits, and duplicate keys are refused.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};

use super::{
    error::{Position, Result, quoted},
    tree::{Field, Tree, VALUE_BYTES, Value},
};

const MAX_DEPTH: usize = 32;
/// The most that the file's values may take in memory once every alias is written out.
pub const MAX_EXPANDED_BYTES: usize = 128 << 20;

/// Drops the byte-order mark and makes every line break `\n`, so that all agree on lines and columns.
pub fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// The documents that hold anything.
pub fn read(text: &str) -> Result<Vec<Tree>> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let hint = "indent with spaces, close each bracket and quote, and quote a value that holds `: ` or ` #`";
            position(error.marker()).error(format!("invalid YAML: {}", error.info()), hint)
        })?;
        builder.accept(event, position(&span.start))?;
    }
    Ok(builder.documents)
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line(), column: marker.col() + 1 }
}

#[derive(Default)]
struct Builder {
    documents: Vec<Tree>,
    open: Vec<Collection>,
    anchors: HashMap<usize, Tree>,
    bytes: usize,
}

struct Collection {
    at: Position,
    anchor: Option<usize>,
    /// In a map, keys and values alternate.
    children: Vec<Tree>,
}

impl Builder {
    fn accept(&mut self, event: Event<'_>, at: Position) -> Result<()> {
        if let Some(tag) = event.tag().filter(|tag| tag.core_suffix().is_none()) {
            let message = format!("the YAML tag {} is not supported", quoted(&tag.original()));
            return Err(at.error(message, "remove the tag, or quote a value that starts with `!`"));
        }
        let anchor = event.anchor_id();
        match event {
            Event::Scalar { value, style, tag, .. } => {
                self.spend(VALUE_BYTES + value.len(), at)?;
                let quoted = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let is_null = !quoted && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let value = if is_null { Value::Null } else { Value::Scalar { text: value.into_owned(), quoted } };
                self.add(Tree { at, value }, anchor)
            }
            Event::Alias { anchor_id, .. } => {
                let Some(tree) = self.anchors.get(&anchor_id).cloned() else {
                    return Err(at.error("this alias is inside its own anchor", "write the value out"));
                };
                self.spend(tree.bytes(), at)?;
                self.check_depth(tree.depth(), at)?;
                self.add(Tree { at, ..tree }, None)
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                self.spend(VALUE_BYTES, at)?;
                self.check_depth(1, at)?;
                self.open.push(Collection { at, anchor, children: Vec::new() });
                Ok(())
            }
            Event::SequenceEnd { .. } => self.close(|children| Ok(Value::List(children))),
            Event::MappingEnd { .. } => self.close(map),
            _ => Ok(()),
        }
    }

    fn close(&mut self, build: fn(Vec<Tree>) -> Result<Value>) -> Result<()> {
        let Collection { at, anchor, children } = self.open.pop().expect("the parser ends only what it started");
        self.add(Tree { at, value: build(children)? }, anchor)
    }

    fn add(&mut self, tree: Tree, anchor: Option<usize>) -> Result<()> {
        if let Some(anchor) = anchor {
            self.spend(tree.bytes(), tree.at)?;
            self.anchors.insert(anchor, tree.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(tree),
            None if tree.is_null() => {}
            None => self.documents.push(tree),
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize, at: Position) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_EXPANDED_BYTES {
            let message = format!("the file expands to more than {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(at.error(message, "use fewer values, and fewer aliases of aliases"));
        }
        Ok(())
    }

    fn check_depth(&self, added: usize, at: Position) -> Result<()> {
        if self.open.len() + added > MAX_DEPTH {
            let message = format!("values are nested more than {MAX_DEPTH} levels deep");
            return Err(at.error(message, "check the indentation and the brackets"));
        }
        Ok(())
    }
}

fn map(children: Vec<Tree>) -> Result<Value> {
    let mut lines = HashMap::new();
    let (mut fields, mut merged) = (Vec::new(), Vec::new());
    let mut children = children.into_iter();
    while let (Some(Tree { at, value: key }), Some(mut value)) = (children.next(), children.next()) {
        let Value::Scalar { text: key, quoted: is_quoted } = key else {
            return Err(at.error("a key must be text", "write `key: value`, and quote a value that starts with `{`"));
        };
        if let Some(line) = lines.insert(key.clone(), at.line) {
            let message = format!("duplicate key {}", quoted(&key));
            return Err(at.error(message, format!("it is on line {line} too: keep one")));
        }
        if value.is_null() {
            value.at = at;
        }
        match value.value {
            Value::List(sources) if key == "<<" && !is_quoted => merged = sources,
            _ if key == "<<" && !is_quoted => merged.push(value),
            _ => fields.push(Field { key, at, value }),
        }
    }
    let mut keys: HashSet<String> = lines.into_keys().collect();
    for source in merged {
        let Value::Map(inherited) = source.value else {
            return Err(source.at.error("`<<` merges maps only", "write `<<: *anchor`, with the anchor on a map"));
        };
        // What is wrong only here, such as a repeated name, is blamed on the merge and not on the anchor.
        let here = |field: Field| Field { at: source.at, value: Tree { at: source.at, ..field.value }, ..field };
        fields.extend(inherited.into_iter().filter(|field| keys.insert(field.key.clone())).map(here));
    }
    Ok(Value::Map(fields))
}
