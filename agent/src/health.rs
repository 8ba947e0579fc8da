//! The standing watch on a control plane's own API server.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use tokio::{sync::watch, time::timeout};
use windlass_shared::{
    spec::Role,
    wire::{ApiHealth, Membership},
};

use crate::{
    host::paths::KUBERNETES_CA,
    kube::{self, Client},
};

const INTERVAL: Duration = Duration::from_secs(2);
/// Only a new handshake shows that the server's certificate has changed or expired.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const FRESH_CHECK_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Monitor {
    membership: watch::Receiver<Option<Membership>>,
    watched: Arc<Mutex<Option<Arc<Watched>>>>,
}

impl Monitor {
    /// Runs until the sender of `membership` is dropped.
    pub fn spawn(membership: watch::Receiver<Option<Membership>>) -> Self {
        let monitor = Self { membership, watched: Arc::default() };
        tokio::spawn(monitor.clone().keep_checking());
        monitor
    }

    /// Checks afresh, and gives the last result if the server is slow. Absent unless this is a control plane.
    pub async fn current(&self) -> Option<ApiHealth> {
        let watched = self.watched()?;
        let fresh = timeout(FRESH_CHECK_LIMIT, watched.check()).await.ok();
        Some(fresh.or_else(|| lock(&watched.history).health()).unwrap_or_else(|| {
            kube::Error::Timeout { server: "the API server".to_owned(), limit: FRESH_CHECK_LIMIT }.into()
        }))
    }

    async fn keep_checking(mut self) {
        loop {
            let watched = self.watched();
            let round = async {
                let Some(watched) = watched else { return std::future::pending().await };
                watched.check().await;
                tokio::time::sleep(INTERVAL).await;
            };
            tokio::select! {
                () = round => {}
                changed = self.membership.changed() => if changed.is_err() { return },
            }
        }
    }

    /// Starts with no history whenever the membership is another one.
    fn watched(&self) -> Option<Arc<Watched>> {
        let membership = self.membership.borrow().clone().filter(|member| member.role == Role::ControlPlane);
        let mut watched = lock(&self.watched);
        if watched.as_ref().map(|each| &each.membership) != membership.as_ref() {
            *watched = membership.map(|membership| {
                Arc::new(Watched { membership, session: Mutex::default(), history: Mutex::default() })
            });
        }
        watched.clone()
    }
}

struct Watched {
    membership: Membership,
    session: Mutex<Option<Session>>,
    history: Mutex<History>,
}

struct Session {
    client: Client,
    opened: Instant,
    files_modified: [Option<SystemTime>; 2],
}

impl Watched {
    async fn check(&self) -> ApiHealth {
        let started = Instant::now();
        let health = match self.client() {
            Ok(client) => client.readyz().await,
            Err(error) => error.into(),
        };
        lock(&self.history).record(started, health)
    }

    fn client(&self) -> Result<Client, kube::Error> {
        let files = [Path::new(KUBERNETES_CA), kube::admin_kubeconfig()];
        let files_modified = files.map(|file| file.metadata().and_then(|file| file.modified()).ok());
        let mut session = lock(&self.session);
        session.take_if(|kept| kept.files_modified != files_modified || kept.opened.elapsed() > CONNECTION_LIFETIME);
        if let Some(kept) = &*session {
            return Ok(kept.client.clone());
        }
        let client = Client::local_admin(&self.membership)?;
        *session = Some(Session { client: client.clone(), opened: Instant::now(), files_modified });
        Ok(client)
    }
}

/// The newest result, with the time at which its check began.
#[derive(Default)]
struct History(Option<(Instant, ApiHealth)>);

impl History {
    fn health(&self) -> Option<ApiHealth> {
        self.0.as_ref().map(|(_, health)| health.clone())
    }

    fn record(&mut self, started: Instant, mut health: ApiHealth) -> ApiHealth {
        let before = match &self.0 {
            Some((newer, last)) if *newer > started => return last.clone(),
            Some((_, last)) => last,
            None => &ApiHealth::default(),
        };
        for failing in &mut health.failing {
            match before.failing.iter().find(|earlier| earlier.check == failing.check) {
                Some(earlier) => failing.since = earlier.since,
                None => tracing::warn!("the API server fails its {} check: {}", failing.check, failing.detail),
            }
        }
        if health.ready && !before.ready {
            tracing::info!("the API server is ready");
        }
        self.0 = Some((started, health.clone()));
        health
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use windlass_shared::wire::FailingCheck;

    use super::*;

    fn health(checks: &[(&str, i64)]) -> ApiHealth {
        let failing = checks.iter().map(|&(check, second)| FailingCheck {
            check: check.to_owned(),
            since: Timestamp::from_second(second).unwrap(),
            detail: String::new(),
        });
        ApiHealth { ready: checks.is_empty(), failing: failing.collect() }
    }

    #[test]
    fn a_check_keeps_its_start_until_it_passes() {
        let mut history = History::default();
        let mut record = |checks| history.record(Instant::now(), health(checks));
        record(&[("etcd", 1)]);
        assert_eq!(record(&[("etcd", 2), ("log", 2)]), health(&[("etcd", 1), ("log", 2)]));
        record(&[("log", 3)]);
        assert_eq!(record(&[("etcd", 4), ("log", 4)]), health(&[("etcd", 4), ("log", 2)]));
    }

    #[test]
    fn a_slow_check_does_not_replace_a_later_one() {
        let (mut history, start) = (History::default(), Instant::now());
        history.record(start + INTERVAL, health(&[]));
        assert!(history.record(start, health(&[("connect", 1)])).ready);
    }
}
