//! Picks the few lines that explain a failure out of klog, zap, logrus, systemd or plain output.

use std::{cmp::Reverse, collections::HashSet};

use windlass_shared::redact::redact;

const MAX_LINES: usize = 4;
/// Lines that are quoted although nothing marks them as errors.
const MAX_PLAIN_LINES: usize = 2;
const MAX_LINE_CHARS: usize = 1000;

const FATAL_STARTS: [&str; 5] = ["panic:", "fatal", "error:", "error execution phase", "[error "];
const FATAL_WORDS: [&str; 9] = [
    "unknown flag",
    "flag provided but not defined",
    "\"command failed\"",
    "failed to verify flags",
    "failed to start containermanager",
    "failed to load plugin",
    "failed at step",
    "[fatal]",
    "level=fatal",
];
const ERROR_WORDS: [&str; 13] = [
    "error",
    "fail",
    "invalid",
    "cannot",
    "can't",
    "unable",
    "unknown",
    "denied",
    "refused",
    "no such",
    "not found",
    "undefined",
    "not permitted",
];
/// systemd says these of every failure, whatever its cause.
const EPILOGUE_WORDS: [&str; 6] = [
    "process exited, code=",
    "failed with result",
    ".service - ",
    "start request repeated",
    "scheduled restart job",
    ".service: consumed ",
];
const NOISE_WORDS: [&str; 4] =
    ["has been deprecated", "to see the stack trace", "unset environment variable", "--help' for usage"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Weight {
    Routine,
    Epilogue,
    Plain,
    Warning,
    Error,
    Fatal,
}

/// The most decisive line first, without log headers and without secrets.
pub fn decisive_lines(lines: &[String]) -> Vec<String> {
    let mut weighed: Vec<_> = entries(lines).iter().filter_map(|entry| weigh(entry)).enumerate().collect();
    // The first fatal line sets off the others; of lesser ones, the last is nearest to the end.
    weighed.sort_by_key(|&(place, (weight, _))| {
        (Reverse(weight), if weight == Weight::Fatal { place } else { usize::MAX - place })
    });
    let (floor, count) = match weighed.first() {
        None => return Vec::new(),
        Some((_, (Weight::Fatal | Weight::Error, _))) => (Weight::Error, MAX_LINES),
        Some((_, (Weight::Routine, _))) => (Weight::Routine, MAX_PLAIN_LINES),
        Some(_) => (Weight::Epilogue, MAX_PLAIN_LINES),
    };
    let mut seen = HashSet::new();
    weighed
        .into_iter()
        .filter(|(_, (weight, text))| *weight >= floor && seen.insert(text.replace(|c: char| c.is_ascii_digit(), "")))
        .take(count)
        .map(|(_, (_, text))| redact(&text).chars().take(MAX_LINE_CHARS).collect())
        .collect()
}

pub(super) fn mentions(text: &str, lowercase_words: &[&str]) -> bool {
    let text = text.to_lowercase();
    lowercase_words.iter().any(|word| text.contains(word))
}

/// Joins klog's values of several lines. Other indented lines are usage texts and stack frames.
pub(super) fn entries(lines: &[String]) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    let mut continued = false;
    for line in lines.iter().flat_map(|line| line.lines()) {
        let indented = line.starts_with([' ', '\t']);
        match entries.last_mut() {
            Some(entry) if indented && continued => entry.extend([" ", line.trim()]),
            _ if indented && !line.trim_start().starts_with("[ERROR") => {}
            _ => {
                continued = line.ends_with("=<");
                entries.push(line.trim().to_owned());
            }
        }
    }
    entries
}

fn weigh(line: &str) -> Option<(Weight, String)> {
    let is_frame = line.starts_with("goroutine ")
        || line.starts_with("created by ")
        || (line.ends_with(')') && line.split_once('(').is_some_and(|(name, _)| !name.contains(' ')));
    let is_heading = line.ends_with(':') && !mentions(line, &ERROR_WORDS);
    if line.is_empty() || is_frame || is_heading || mentions(line, &NOISE_WORDS) {
        return None;
    }
    let (level, text) = klog(line).or_else(|| zap(line)).or_else(|| logrus(line)).unwrap_or_else(|| plain(line));
    let lowercase = text.to_lowercase();
    let fatal = mentions(&text, &FATAL_WORDS) || FATAL_STARTS.iter().any(|start| lowercase.starts_with(start));
    Some((if fatal { Weight::Fatal } else { level }, text.replace("\\\"", "\"").replace("\\\\", "")))
}

/// `E0102 15:04:05.000000 1 file.go:1] text`
fn klog(line: &str) -> Option<(Weight, String)> {
    let (header, text) = line.split_once("] ")?;
    header.get(1..5).filter(|date| date.bytes().all(|byte| byte.is_ascii_digit()))?;
    let weight = match header.get(..1)? {
        "F" => Weight::Fatal,
        "E" => Weight::Error,
        "W" => Weight::Warning,
        "I" => Weight::Routine,
        _ => return None,
    };
    Some((weight, text.to_owned()))
}

/// etcd's JSON, and that of Kubernetes, which has no level.
fn zap(line: &str) -> Option<(Weight, String)> {
    let entry: serde_json::Value = serde_json::from_str(line).ok()?;
    let message = entry["msg"].as_str()?;
    let error = entry["error"].as_str().or(entry["err"].as_str());
    let weight = level(entry["level"].as_str().unwrap_or(if error.is_some() { "error" } else { "info" }));
    Some((weight, error.map_or_else(|| message.to_owned(), |error| format!("{message}: {error}"))))
}

/// `time="…" level=error msg="…"`
fn logrus(line: &str) -> Option<(Weight, String)> {
    let (name, text) = line.strip_prefix("time=")?.split_once(" level=")?.1.split_once(" msg=")?;
    Some((level(name), text.to_owned()))
}

fn level(name: &str) -> Weight {
    match name {
        "fatal" | "panic" | "dpanic" => Weight::Fatal,
        "error" => Weight::Error,
        "warn" | "warning" => Weight::Warning,
        _ => Weight::Routine,
    }
}

fn plain(line: &str) -> (Weight, String) {
    let weight = match line {
        _ if line.starts_with("[INFO]") => Weight::Routine,
        _ if line.starts_with("[WARNING") => Weight::Warning,
        _ if mentions(line, &EPILOGUE_WORDS) => Weight::Epilogue,
        _ if mentions(line, &ERROR_WORDS) => Weight::Error,
        _ => Weight::Plain,
    };
    (weight, line.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn decisive(log: &str) -> Vec<String> {
        decisive_lines(&log.lines().map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn a_usage_text_is_left_out() {
        let log =
            "Error: unknown flag: --insecure-port\nUsage:\n  kube-apiserver [flags]\n\n      --x  Fails if invalid";
        assert_eq!(decisive(log), ["Error: unknown flag: --insecure-port"]);
    }

    #[test]
    fn a_panic_is_quoted_without_its_stack() {
        let log = "panic: nil map\n\ngoroutine 1 [running]:\nmain.failHard({0x1, 0x2})\n\t/src/error.go:1 +0x1";
        assert_eq!(decisive(log), ["panic: nil map"]);
    }

    #[test]
    fn etcd_gives_its_reason_as_a_warning() {
        let log = r#"{"level":"warn","msg":"running http and grpc on one port"}
{"level":"warn","msg":"failed to verify flags","error":"--election-timeout[1000ms] is too short"}"#;
        assert_eq!(decisive(log), ["failed to verify flags: --election-timeout[1000ms] is too short"]);
    }

    #[test]
    fn the_cause_stands_before_repeats_and_systemds_epilogue() {
        let log = "E0102 10:00:00.000001 7 a.go:1] retry 1 failed\nE0102 10:00:00.000002 7 a.go:1] retry 2 failed\n\
                   E0102 10:00:00.000003 7 run.go:72] \"command failed\" err=<\n\tswap is on\n >\n\
                   kubelet.service: Failed with result 'exit-code'.";
        assert_eq!(decisive(log), ["\"command failed\" err=< swap is on >", "retry 2 failed"]);
    }

    #[test]
    fn output_with_no_error_word_still_gives_its_end_without_secrets() {
        assert_eq!(decisive("one\ntwo\nbye token=abc"), ["bye token=[redacted]", "two"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_fatal_line_is_found_among_any_others(mut lines in prop::collection::vec("\\PC{0,12}(\\] )?", 0..20)) {
            lines.push("F0102 10:00:00.000001 7 a.go:1] the cause".to_owned());
            let found = decisive_lines(&lines);
            prop_assert!(found.len() <= MAX_LINES && found.contains(&"the cause".to_owned()));
        }
    }
}
