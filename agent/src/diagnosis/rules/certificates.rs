//! Certificates against the host's clock.

use jiff::{SignedDuration, Timestamp};
use windlass_shared::finding::{Code, Finding, Severity};

use crate::{diagnosis::evidence::certificates::Certificate, host::paths};

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

pub fn judge(certificates: &[Certificate], now: Timestamp) -> Vec<Finding> {
    let report = |code, what: &str, applies: &dyn Fn(&Certificate) -> bool| {
        let found: Vec<_> = certificates.iter().filter(|each| applies(each)).collect();
        let others = if found.len() > 1 { format!(", like {} more", found.len() - 1) } else { String::new() };
        let finding =
            Finding::new(code, format!("The certificate in {} {what}{others}.", found.first()?.path.display()));
        Some(finding.evidence([format!("the host's clock says {now:.0}")]).evidence(found.into_iter().map(dates)))
    };
    // The kubelet renews its own certificate, which may be short-lived.
    let ends_soon = |each: &Certificate| {
        each.validity.contains(&now)
            && each.validity.end.duration_since(now) < NOTICE
            && each.path.as_os_str() != paths::KUBELET_CLIENT_PEM
    };
    [
        report(Code::ClockSkew, "is not valid yet by the host's clock", &|each| now < each.validity.start),
        report(Code::CertificateExpired, "has expired", &|each| each.validity.end <= now),
        report(Code::CertificateEndsSoon, "ends within 30 days", &ends_soon)
            .map(|soon| soon.severity(Severity::Warning)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn dates(certificate: &Certificate) -> String {
    let Certificate { path, validity } = certificate;
    format!("{} is valid from {} to {}", path.display(), validity.start, validity.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_decides() {
        let day = |day: i64| Timestamp::from_second(day * 86_400).unwrap();
        let certificates = [Certificate { path: "apiserver.crt".into(), validity: day(10)..day(375) }];
        let codes = |today| judge(&certificates, day(today)).iter().map(|each| each.code).collect::<Vec<_>>();
        assert_eq!(codes(9), [Code::ClockSkew]);
        assert_eq!(codes(345), []);
        assert_eq!(codes(346), [Code::CertificateEndsSoon]);
        assert_eq!(codes(375), [Code::CertificateExpired]);
    }
}
