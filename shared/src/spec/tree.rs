//! YAML values that know where they were written. A scalar keeps its text as it was typed.

use super::error::{Position, Result};

/// What a value takes in memory besides its text, roughly.
pub const VALUE_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub struct Tree {
    pub at: Position,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar { text: String, quoted: bool },
    List(Vec<Tree>),
    Map(Vec<Field>),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub key: String,
    pub at: Position,
    pub value: Tree,
}

impl Tree {
    pub fn scalar(at: Position, text: String) -> Self {
        Self { at, value: Value::Scalar { text, quoted: true } }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Empty unless this is a scalar. Like `items` and `fields`, it relies on the schema to have checked the type.
    pub fn text(&self) -> &str {
        if let Value::Scalar { text, .. } = &self.value { text } else { "" }
    }

    pub fn items(&self) -> &[Tree] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn fields(&self) -> &[Field] {
        if let Value::Map(fields) = &self.value { fields } else { &[] }
    }

    /// The field at a dotted path. One with no value counts as absent.
    pub fn field(&self, path: &str) -> Option<&Field> {
        match path.split_once('.') {
            Some((first, rest)) => self.get(first)?.field(rest),
            None => self.fields().iter().find(|field| field.key == path && !field.value.is_null()),
        }
    }

    pub fn get(&self, path: &str) -> Option<&Tree> {
        self.field(path).map(|field| &field.value)
    }

    /// As `get`, but an empty text counts as absent too, as it does for Kubernetes.
    pub fn filled(&self, path: &str) -> Option<&Tree> {
        self.get(path).filter(|tree| !tree.text().is_empty())
    }

    pub fn items_at(&self, path: &str) -> &[Tree] {
        self.get(path).map_or(&[], Tree::items)
    }

    pub fn fields_at(&self, path: &str) -> &[Field] {
        self.get(path).map_or(&[], Tree::fields)
    }

    pub fn require(&self, key: &str, example: &str) -> Result<&Tree> {
        self.get(key).ok_or_else(|| {
            let at = self.fields().iter().find(|field| field.key == key).map_or(self.at, |empty| empty.at);
            at.error(format!("`{key}` is missing"), format!("write it, as in `{key}: {example}`"))
        })
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut Tree> {
        path.split('.').try_fold(self, |tree, key| match &mut tree.value {
            Value::Map(fields) => fields.iter_mut().find(|field| field.key == key).map(|field| &mut field.value),
            _ => None,
        })
    }

    /// Removes the field at a dotted path, and the maps that this leaves empty.
    pub fn take(&mut self, path: &str) -> Option<Tree> {
        let Value::Map(fields) = &mut self.value else { return None };
        let (first, rest) = path.split_once('.').unzip();
        let index = fields.iter().position(|field| field.key == first.unwrap_or(path))?;
        let Some(rest) = rest else { return Some(fields.remove(index).value) };
        let taken = fields[index].value.take(rest)?;
        if fields[index].value.fields().is_empty() {
            fields.remove(index);
        }
        Some(taken)
    }

    fn children(&self) -> impl Iterator<Item = &Tree> {
        self.items().iter().chain(self.fields().iter().map(|field| &field.value))
    }

    pub fn bytes(&self) -> usize {
        let keys: usize = self.fields().iter().map(|field| VALUE_BYTES + field.key.len()).sum();
        VALUE_BYTES + self.text().len() + keys + self.children().map(Tree::bytes).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        self.children().map(|child| child.depth() + 1).max().unwrap_or(0)
    }
}
