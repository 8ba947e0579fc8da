//! Judges from its words whether a failure will happen again.

use windlass_shared::{
    finding::{Code, Finding},
    redact::redact,
};

use super::lines::mentions;

const MAX_GIST_CHARS: usize = 260;
const GIST_HEAD_CHARS: usize = 100;

const USAGE_WORDS: [&str; 9] = [
    "unknown flag",
    "flag provided but not defined",
    "failed to verify flags",
    "invalid argument \"",
    "invalid value",
    "error during parsing",
    "plugin/loop",
    "type check failed",
    "failed to validate",
];
const PASSING_WORDS: [&str; 19] = [
    "connection refused",
    "connection reset",
    "no route to host",
    "deadline exceeded",
    "context canceled",
    "timed out",
    "i/o timeout",
    "handshake timeout",
    "client.timeout",
    "election lost",
    "is forbidden: user",
    "failed to wait for apiserver",
    "network is not ready",
    "is reserved for",
    "not yet been read",
    "failed to sync",
    "unmounted volumes",
    "mountvolume.setup",
    "containerd.sock",
];
/// Files in these come and go as containers do.
const RACY_FOLDERS: [&str; 3] = ["/sys/fs/cgroup", "/proc/", "/run/containerd"];
const SETTING_WORDS: [&str; 17] = [
    "invalid",
    "unrecognized",
    "is unknown",
    "unknown field",
    "unsupported",
    "not supported",
    "must be",
    "failed to parse",
    "failed to load",
    "no such file",
    "file not found",
    "failed to find plugin",
    "permission denied",
    "undefined symbol",
    "exec format",
    "errimage",
    "no nameservers",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A flag, a file or a program is wrong.
    Setting,
    /// Something else was not up yet, or was slow.
    Passing,
    Unknown,
}

impl Cause {
    pub fn of(line: &str) -> Self {
        match line {
            _ if mentions(line, &USAGE_WORDS) => Self::Setting,
            _ if mentions(line, &PASSING_WORDS) => Self::Passing,
            _ if mentions(line, &SETTING_WORDS) && !mentions(line, &RACY_FOLDERS) => Self::Setting,
            _ => Self::Unknown,
        }
    }

    /// Whether a series of failures shows that the next try will fail too.
    pub fn is_final(series: impl IntoIterator<Item = Self>) -> bool {
        let lasting: Vec<_> = series.into_iter().filter(|cause| *cause != Self::Passing).collect();
        lasting.contains(&Self::Setting) || lasting.len() >= 2
    }
}

/// A line cut to fit a summary. A chain of errors has its root at the end, so the middle goes.
pub fn gist(line: &str) -> String {
    let line = line.trim();
    let unwrapped = line.strip_prefix("\"command failed\" err=\"").and_then(|rest| rest.strip_suffix('"'));
    let chars: Vec<char> = unwrapped.unwrap_or(line).trim_end_matches('.').chars().collect();
    if chars.len() <= MAX_GIST_CHARS {
        return chars.into_iter().collect();
    }
    let tail = &chars[chars.len() - (MAX_GIST_CHARS - GIST_HEAD_CHARS)..];
    chars[..GIST_HEAD_CHARS].iter().chain(&['…']).chain(tail).collect()
}

/// Says `what` happened and, with the first of `lines`, why.
pub fn explained(code: Code, what: &str, lines: &[String]) -> Finding {
    let lines: Vec<_> = lines.iter().map(|line| redact(line)).collect();
    let summary = lines.first().map_or_else(|| format!("{what}."), |line| format!("{what}: {}.", gist(line)));
    Finding::new(code, summary).evidence(lines)
}

#[cfg(test)]
mod tests {
    use super::{Cause::*, *};

    #[test]
    fn causes_are_told_apart() {
        for (line, cause) in [
            ("failed to verify flags: --election-timeout[1000ms] should be at least 5 times", Setting),
            ("open /etc/audit/policy.yaml: no such file or directory", Setting),
            ("Error creating leases: error creating storage factory: context deadline exceeded", Passing),
            ("dial unix /run/containerd/containerd.sock: connect: no such file or directory", Passing),
            ("\"Leaderelection lost\"", Passing),
            ("open /sys/fs/cgroup/pod1/cpu.max: no such file or directory: unknown", Unknown),
        ] {
            assert_eq!(Cause::of(line), cause, "{line}");
        }
    }

    #[test]
    fn only_a_wrong_setting_is_final_at_once() {
        assert!(Cause::is_final([Setting]) && Cause::is_final([Unknown, Passing, Unknown]));
        assert!(!Cause::is_final([Unknown, Passing, Passing, Passing]));
    }

    #[test]
    fn a_long_line_keeps_both_ends() {
        let cut = gist(&format!("start {} root cause", "é".repeat(500)));
        assert!(cut.starts_with("start") && cut.ends_with("root cause") && cut.chars().count() == MAX_GIST_CHARS + 1);
    }
}
