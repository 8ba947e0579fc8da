//! The host's mount points.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use nix::mount::{MntFlags, umount2};

use super::{HostError, file};

const TABLE: &str = "/proc/self/mountinfo";
/// Taking a mount away can uncover others.
const MAX_ROUNDS: usize = 8;

pub fn points() -> Result<Vec<PathBuf>, HostError> {
    Ok(parse(&fs::read(TABLE).map_err(HostError::io("read", TABLE))?))
}

/// Detaches all that is mounted below `folder`, busy or not, and answers with what stays.
pub fn detach_below(folder: &Path) -> Result<Vec<PathBuf>, HostError> {
    let Some(folder) = file::optional(folder.canonicalize()).map_err(HostError::io("find", folder))? else {
        return Ok(Vec::new());
    };
    for _ in 0..MAX_ROUNDS {
        let mounted = deepest_first_below(points()?, &folder);
        if mounted.is_empty() {
            break;
        }
        for point in mounted {
            if let Err(error) = umount2(&point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
                tracing::warn!("cannot unmount {}: {error}", point.display());
            }
        }
    }
    Ok(deepest_first_below(points()?, &folder))
}

fn deepest_first_below(mut points: Vec<PathBuf>, folder: &Path) -> Vec<PathBuf> {
    points.retain(|point| point.starts_with(folder) && point != folder);
    points.sort_by(|a, b| b.cmp(a));
    points
}

fn parse(table: &[u8]) -> Vec<PathBuf> {
    table
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4))
        .map(unescape)
        .collect()
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                (((a - b'0') << 6) | ((b - b'0') << 3) | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_mounts_below_the_folder_count_and_children_come_first() {
        let points = ["/k", "/k/a", "/k2/a", "/k/a/b", "/"].map(PathBuf::from).to_vec();
        assert_eq!(deepest_first_below(points, Path::new("/k")), ["/k/a/b", "/k/a"].map(PathBuf::from));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_mount_point_is_read_back(path in r"/[a0-7é \t\n\\]{0,20}") {
            let escape = |c: char| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u32) } else { c.to_string() };
            let line = format!("36 35 98:0 / {} rw - ext4 /dev/vda rw\n", path.chars().map(escape).collect::<String>());
            prop_assert_eq!(parse(line.as_bytes()), [PathBuf::from(path)]);
        }
    }
}
