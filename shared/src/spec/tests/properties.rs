use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use proptest::{
    prelude::*,
    sample::{Index, select, subsequence},
    test_runner::RngSeed,
};

use super::*;
use crate::spec::{PodSubnet, yaml::normalise};

const SCRAPS: &[&str] = &[
    "",
    "\n",
    "\r",
    "\t",
    " ",
    ": ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "'",
    "&a ",
    "*web",
    "<<: ",
    "---\n",
    "...\n",
    "? ",
    "|",
    "!",
    "#",
    "é",
    "\0",
    "\u{feff}",
    "~",
    "0",
    "/",
    ",",
    "99999999999999999999",
];
/// In an order in which any of them can be applied after the others.
const RESPELLINGS: &[(&str, &str)] = &[
    ("control-plane", "Control-Plane"),
    ("direct", "'Direct'"),
    ("kind: Cluster\n", "kind: cluster  # ours\n"),
    ("1.34.3", "v1.34.3"),
    ("name: cp1,", "name: CP1, labels: , kubelet: {},"),
    ("192.0.2.12", "'192.0.2.12:7443'"),
    ("{v: \"2\"}", "{--v: 2}"),
    ("NoSchedule", "noschedule"),
    ("nftables", "NFTables"),
    ("{<<: *web,", "{role: worker, labels: {example.com/tier: web, disk: ssd},"),
    ("apiServer:", "scheduler:\napiServer:"),
    ("---\n", "---\n# blank\n---\n"),
    ("\n", "\r\n"),
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_error_points_inside_the_text(
        edits in prop::collection::vec((any::<Index>(), 0..8usize, select(SCRAPS)), 1..4),
        cut in prop::option::weighted(0.2, any::<Index>()),
    ) {
        let mut chars: Vec<char> = LARGE_EXAMPLE.chars().collect();
        for (place, length, scrap) in edits {
            let start = place.index(chars.len());
            chars.splice(start..chars.len().min(start + length), scrap.chars());
        }
        chars.truncate(cut.map_or(chars.len(), |cut| cut.index(chars.len()) + 1));
        let text: String = chars.into_iter().collect();
        if let Err(error) = parse(&text) {
            let width = normalise(&text).lines().nth(error.line - 1).unwrap().chars().count();
            prop_assert!((1..=width + 1).contains(&error.column));
            prop_assert!(!error.hint.is_empty());
            prop_assert_eq!(error.render("a.yaml", &text).lines().count(), 4);
        }
    }

    #[test]
    fn spelling_does_not_change_the_spec(
        order in Just(LARGE_EXAMPLE.split("---\n").collect::<Vec<_>>()).prop_shuffle(),
        respellings in subsequence(RESPELLINGS, 0..=RESPELLINGS.len()),
        mark in select(&["", "\u{feff}"][..]),
    ) {
        let text = respellings.iter().fold(order.join("---\n"), |text, (old, new)| text.replace(old, new));
        prop_assert_eq!(accepted(&format!("{mark}{text}")), accepted(LARGE_EXAMPLE));
    }

    #[test]
    fn ranges_are_disjoint_and_fill_the_subnet(
        (bits, is_v4, prefix) in any::<(u128, bool, Index)>(),
        node_bits in 0..=16u8,
        indexes in any::<[Index; 2]>(),
    ) {
        let (ip, width): (IpAddr, u8) =
            if is_v4 { (Ipv4Addr::from_bits(bits as u32).into(), 32) } else { (Ipv6Addr::from_bits(bits).into(), 128) };
        let prefix = prefix.index(usize::from(width - node_bits) + 1) as u8;
        let subnet = IpNet::new(ip, prefix).unwrap().trunc();
        let pods = PodSubnet { subnet, node_prefix: prefix + node_bits };
        let count = 1u64 << node_bits;
        let [a, b] = indexes.map(|index| index.index(count as usize) as u64);
        let (first, second) = (pods.range(a).unwrap(), pods.range(b).unwrap());
        prop_assert!(subnet.contains(&first) && first == first.trunc());
        prop_assert_eq!(first.contains(&second), a == b);
        prop_assert_eq!(pods.range(count - 1).unwrap().broadcast(), subnet.broadcast());
        prop_assert_eq!(pods.range(count), None);
    }
}
