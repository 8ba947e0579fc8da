//! The units of containerd and the kubelet.

use windlass_shared::finding::{Code, Finding};

use crate::{
    cri::CriError,
    diagnosis::{cause::explained, decisive_lines},
    host::systemd::UnitState,
};

/// A unit that systemd refuses to start.
pub fn unloadable(code: Code, name: &str, unit: &UnitState) -> Option<Finding> {
    let (problem, fix) = match unit.load_state.as_str() {
        "loaded" => return None,
        "masked" => ("is masked", format!("Run `systemctl unmask {name}`.")),
        "not-found" => ("does not exist", format!("Install the {name} package.")),
        _ => ("has a bad setting", format!("Correct what `systemctl status {name}` names.")),
    };
    Some(Finding::new(code, format!("The unit {name}.service {problem}.")).evidence([state(unit)]).fix(fix))
}

pub fn state(unit: &UnitState) -> String {
    format!("systemd says: {}, {} ({})", unit.load_state, unit.active_state, unit.sub_state)
}

pub fn stopped(code: Code, name: &str, unit: &UnitState) -> Finding {
    Finding::new(code, format!("The unit {name}.service is stopped."))
        .evidence([state(unit)])
        .fix(format!("Run `systemctl enable --now {name}`."))
}

/// `journal` is that of the unit's last run.
pub fn runtime(error: CriError, unit: &UnitState, journal: &[String]) -> Finding {
    if let Some(finding) = unloadable(Code::RuntimeDown, "containerd", unit) {
        return finding;
    }
    match error {
        _ if unit.active_state == "inactive" => stopped(Code::RuntimeDown, "containerd", unit),
        _ if unit.has_ended() => explained(Code::RuntimeDown, "containerd exits", &decisive_lines(journal)),
        CriError::NotServed => {
            let about_cri: Vec<_> =
                journal.iter().filter(|line| line.contains("cri") && !line.contains("level=info")).cloned().collect();
            explained(Code::RuntimeBroken, &error.to_string(), &decisive_lines(&about_cri))
                .fix("Look at `disabled_plugins` and the CRI settings in /etc/containerd/config.toml.")
        }
        _ => Finding::from(error).evidence([state(unit)]).evidence(decisive_lines(journal)),
    }
}

/// `lines` are the decisive ones of the run that ended.
pub fn kubelet_exit(unit: &UnitState, lines: &[String]) -> Finding {
    explained(Code::KubeletFailed, "The kubelet exits", lines).evidence([state(unit)])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unit(load: &str, active: &str) -> UnitState {
        UnitState { load_state: load.into(), active_state: active.into(), ..UnitState::default() }
    }

    #[test]
    fn the_unit_explains_a_silent_runtime() {
        let journal = ["containerd: failed to load TOML: line 3".to_owned()];
        let summary = |unit| runtime(CriError::Connection("refused".into()), &unit, &journal).summary;
        assert!(summary(unit("masked", "inactive")).contains("masked"));
        assert!(summary(unit("loaded", "inactive")).contains("containerd.service is stopped"));
        assert!(summary(unit("loaded", "failed")).contains("line 3"));
        assert!(summary(unit("loaded", "active")).contains("refused"));
    }
}
