//! All that reaches stdout and stderr, and the exit code.

use std::io::{self, Write};

use serde::Serialize;

use super::{Outcome, args::Format, failed};
use crate::rest::{Problem, ProblemCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Nothing was touched.
    Usage = 2,
}

impl Exit {
    pub fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Done }
    }
}

/// Prints a command's result.
pub fn result(format: Format, value: &impl Serialize, text: impl FnOnce() -> String) -> Outcome {
    match format {
        Format::Json => json(value),
        Format::Text => print(&escape(&text())),
    }
}

pub fn json(value: &impl Serialize) -> Outcome {
    let text = serde_json::to_string_pretty(value).map_err(failed)?;
    // serde_json leaves DEL and the C1 controls as they are.
    print(&replace_controls(&text, |control| format!("\\u{:04x}", u32::from(control))))
}

pub fn print(text: &str) -> Outcome {
    match write_lines(io::stdout().lock(), text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(failed(format!("cannot write the result: {error}")))
        }
        _ => Ok(Exit::Done),
    }
}

/// Says something on stderr. An operation goes on when nobody listens.
pub fn note(text: &str) {
    write_lines(io::stderr().lock(), &escape(text)).ok();
}

fn write_lines(mut stream: impl Write, text: &str) -> io::Result<()> {
    let ending = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    stream.write_all([text, ending].concat().as_bytes())?;
    stream.flush()
}

pub fn problem(format: Format, problem: &Problem) -> Exit {
    match problem.code {
        ProblemCode::BadFile => note(&problem.detail),
        ProblemCode::Host => note(&super::render::findings(&problem.findings)),
        ProblemCode::Unauthorized => {
            note(&format!("error: {}\nhint: set WINDLASS_TOKEN to one from `windlass token create`", problem.detail));
        }
        _ => note(&format!("error: {}", problem.detail)),
    }
    if format == Format::Json {
        json(problem).ok();
    }
    match problem.code {
        ProblemCode::BadRequest
        | ProblemCode::BadFile
        | ProblemCode::NoSuchCluster
        | ProblemCode::NoSuchNode
        | ProblemCode::NoSuchToken => Exit::Usage,
        _ => Exit::Failed,
    }
}

/// Asks on the terminal. Anything but a yes is a no.
pub async fn confirm(question: String) -> bool {
    let ask = move || {
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        io::Result::Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
    };
    matches!(tokio::task::spawn_blocking(ask).await, Ok(Ok(true)))
}

/// Keeps a host's text from steering the terminal.
pub fn escape(text: &str) -> String {
    replace_controls(text, |control| control.escape_default().to_string())
}

fn replace_controls(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            safe += &spell(character);
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_layout_is_kept() {
        assert_eq!(escape("é\t\x1b[2J\r\u{9b}\n"), "é\t\\u{1b}[2J\\r\\u{9b}\n");
    }
}
