//! windlass's own drop-in, which carries the kubelet's flags.

use std::collections::BTreeMap;

use windlass_shared::wire::{Membership, UNCONFIGURED_TAINT};

use crate::host::{paths, systemd};

/// Overrides the variable of kubeadm's drop-in that no `EnvironmentFile=` sets, and so leaves `ExecStart=` alone.
pub fn render(membership: &Membership, args: &BTreeMap<String, String>) -> String {
    let node_ips: Vec<_> = membership.node_ips.iter().map(ToString::to_string).collect();
    let mut flags = vec![
        format!("--config={}", paths::KUBELET_CONFIG),
        format!("--config-dir={}", paths::KUBELET_CONFIG_DIR),
        format!("--hostname-override={}", membership.node),
        format!("--node-ip={}", node_ips.join(",")),
        format!("--register-with-taints={UNCONFIGURED_TAINT}:NoSchedule"),
    ];
    flags.extend(args.iter().map(|(name, value)| format!("--{name}={value}")));
    let units = [systemd::CONTAINERD, systemd::NETWORK, systemd::API_PROXY].join(" ");
    let assignment = assignment("KUBELET_CONFIG_ARGS", &flags);
    format!("[Unit]\nWants={units}\nAfter={units}\n\n[Service]\nEnvironment={assignment}\n")
}

/// systemd unquotes twice: the line, with C escapes and specifiers, and later the words of `$VARIABLE`, with neither.
fn assignment(variable: &str, words: &[String]) -> String {
    let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-=/.,:_".contains(c));
    let words: Vec<_> = words.iter().map(|word| if is_plain(word) { word.clone() } else { quote(word) }).collect();
    let escape = |c: char| match c {
        '%' => "%%".to_owned(),
        c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        c => c.to_string(),
    };
    quote(&format!("{variable}={}", words.join(" "))).chars().map(escape).collect()
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::state::tests::worker;

    /// Word splitting as systemd.syntax(7) describes it.
    fn split(text: &str, c_escapes: bool) -> Vec<String> {
        let (mut words, mut open_quote, mut chars) = (vec![String::new()], None, text.chars());
        while let Some(c) = chars.next() {
            let word = words.last_mut().unwrap();
            match (c, open_quote) {
                ('\\', _) => word.push(match chars.next().unwrap() {
                    'x' if c_escapes => {
                        u8::from_str_radix(&chars.by_ref().take(2).collect::<String>(), 16).unwrap().into()
                    }
                    escaped => escaped,
                }),
                ('"' | '\'', None) => open_quote = Some(c),
                (' ' | '\t' | '\n' | '\r', None) => words.push(String::new()),
                _ if open_quote == Some(c) => open_quote = None,
                _ => word.push(c),
            }
        }
        words
    }

    #[test]
    fn the_users_flags_come_last() {
        let text = render(&worker(), &[("v".into(), "2".into())].into());
        assert!(text.contains(" --hostname-override=node2 --node-ip=192.0.2.2,2001:db8::2 "));
        assert!(text.ends_with(" --v=2\"\n"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_words_reach_the_kubelet_unchanged(words in prop::collection::vec(r#"--[ax0é "'\\%$#;\n\r\t]{0,12}"#, 1..4)) {
            let line = assignment("V", &words);
            prop_assert!(!line.contains(['\n', '\r']) && !line.replace("%%", "").contains('%'));
            let assignments = split(&line, true);
            prop_assert_eq!(assignments.len(), 1);
            prop_assert_eq!(split(assignments[0].replace("%%", "%").strip_prefix("V=").unwrap(), false), words);
        }
    }
}
