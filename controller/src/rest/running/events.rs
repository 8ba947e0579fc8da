//! An operation's events, from any point and through any controller. Only what is stored is told, so numbers hold.

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use tokio::time::{Instant, sleep, timeout};
use windlass_shared::name::Name;

use super::Runner;
use crate::{
    error::Error,
    history::{Caller, TokenRole},
    report::Report,
    rest::bodies::Event,
    store::News,
};

/// A quiet stream carries an empty line this often, so that a client can tell it from a dead one.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);

impl Runner {
    pub fn follow(self: Arc<Self>, id: Name, from: usize, caller: Caller) -> impl Stream<Item = Result<String, Error>> {
        stream::try_unfold(Some(from), move |from| {
            let (runner, id, Caller { role, token, .. }) = (self.clone(), id.clone(), caller.clone());
            async move {
                let Some(from) = from else { return Ok(None) };
                let news = runner.next(&id, from).await?;
                if let Some(token) = token
                    && runner.controller.store().api_token(&token).await?.why_ended().is_some()
                {
                    return Ok(None);
                }
                Ok(match news {
                    News::Lines(lines) => Some((lines.concat(), Some(from + lines.len()))),
                    News::NoneYet => Some(("\n".to_owned(), Some(from))),
                    News::Outcome(line) => Some((for_role(line, role)?, None)),
                    News::NoMore => None,
                })
            }
        })
    }

    async fn next(&self, id: &Name, from: usize) -> Result<News, Error> {
        let began = Instant::now();
        loop {
            let local = self.local().get(id).map(|local| local.news.subscribe());
            match (self.controller.store().events(id, from).await?, local) {
                (News::NoneYet, _) if began.elapsed() >= HEARTBEAT => return Ok(News::NoneYet),
                (News::NoneYet, Some(mut news)) => drop(timeout(4 * POLL, news.changed()).await),
                (News::NoneYet, None) => sleep(POLL).await,
                (news, _) => return Ok(news),
            }
        }
    }
}

/// A cluster file may have passwords.
fn for_role(line: String, role: TokenRole) -> Result<String, Error> {
    if role == TokenRole::Admin {
        return Ok(line);
    }
    Ok(match serde_json::from_str(&line)? {
        Event::Report(report) => Event::Report(Report { file: None, ..report }).line(),
        _ => line,
    })
}
