//! A mistake in a cluster file: where it is, what it is, and what to do.

use serde::{Deserialize, Serialize};

/// How much of a line, or of a value, is shown.
const SHOWN_CHARS: usize = 120;
const MAX_LISTED_CHOICES: usize = 16;

pub(super) type Result<T> = std::result::Result<T, SpecError>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct SpecError {
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    pub message: String,
    pub hint: String,
}

impl SpecError {
    /// The cause, the line of `text` with a caret under it, and the hint. There is no final line break.
    pub fn render(&self, file_name: &str, text: &str) -> String {
        let Self { line, column, message, hint } = self;
        let text = super::yaml::normalise(text);
        let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let skipped = if *column > SHOWN_CHARS { column - SHOWN_CHARS / 2 } else { 0 };
        let shown: String =
            source.chars().skip(skipped).take(SHOWN_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let gutter = " ".repeat(line.to_string().len());
        let indent = " ".repeat((column - skipped).saturating_sub(1));
        format!("{file_name}:{line}:{column}: {message}\n {line} | {shown}\n {gutter} | {indent}^\nhint: {hint}")
    }

    /// The YAML parser places the end of the input on a line that the text does not have.
    pub(super) fn within(mut self, text: &str) -> Self {
        let (index, source) = text.lines().take(self.line).enumerate().last().unwrap_or_default();
        let end = source.chars().count() + 1;
        self.column = if index + 1 < self.line { end } else { self.column.min(end) };
        self.line = index + 1;
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) -> SpecError {
        SpecError { line: self.line, column: self.column, message: message.into(), hint: hint.into() }
    }
}

/// The user's text, short and safe to print.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The hint for a word that is none of `choices`.
pub(super) fn suggest(word: &str, choices: &[&str]) -> String {
    let word = word.chars().take(SHOWN_CHARS).collect::<String>().to_lowercase();
    let nearest = choices.iter().map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice)).min();
    match nearest {
        Some((distance, choice)) if distance <= choice.len().div_ceil(3) => format!("did you mean `{choice}`?"),
        _ if choices.len() <= MAX_LISTED_CHOICES => format!("use one of: {}", choices.join(", ")),
        _ => "check its spelling and its indentation".to_owned(),
    }
}

/// The one of `choices` that `word` is, in any letter case.
pub(super) fn choose<'a>(at: Position, what: &str, word: &str, choices: &[&'a str]) -> Result<&'a str> {
    let found = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(word));
    found.ok_or_else(|| at.error(format!("unknown {what} {}", quoted(word)), suggest(word, choices)))
}
