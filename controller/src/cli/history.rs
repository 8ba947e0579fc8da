//! The commands for tokens, operations and the audit log.

use reqwest::Method;
use windlass_shared::name::Name;

use super::{
    Context, Outcome,
    client::Client,
    live::Display,
    output::{self, Exit},
    render::{self, table},
    service_args as args,
};
use crate::{
    history::{ApiToken, Operation},
    rest::bodies::{Audit, AuditQuery, NewToken, OperationQuery, Operations, TokenRequest, Tokens},
};

fn or_dash(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string)
}

pub async fn token(context: &Context, command: args::Token) -> Outcome {
    let client = context.connect().await?;
    match command {
        args::Token::Create { name, role, ttl } => {
            let new: NewToken = client.post("tokens", &TokenRequest { name, role, ttl_seconds: ttl }).await?;
            let ApiToken { id, expires, .. } = &new.token;
            output::note(&format!("This {role} token has the id {id}, and works until {expires:.0}."));
            output::result(context.format, &new, || new.secret.expose().to_owned())
        }
        args::Token::List => {
            let answer: Tokens = client.get("tokens").await?;
            let rows = answer.tokens.iter().map(|it| {
                let revoked = or_dash(&it.revoked.map(|at| format!("{at:.0}")));
                [it.id.to_string(), it.name.to_string(), it.role.to_string(), format!("{:.0}", it.expires), revoked]
            });
            output::result(context.format, &answer, || table(["ID", "NAME", "ROLE", "EXPIRES", "REVOKED"], rows))
        }
        args::Token::Revoke { id } => {
            let token: ApiToken = client.json(client.request(Method::POST, &format!("tokens/{id}/revoke"))).await?;
            output::result(context.format, &token, || format!("The token of {} no longer works.", token.name))
        }
    }
}

pub async fn audit(context: &Context, args::Audit { before, page }: args::Audit) -> Outcome {
    let client = context.connect().await?;
    let request = client.request(Method::GET, "audit").query(&AuditQuery { before, limit: page.limit });
    let answer: Audit = client.json(request).await?;
    let rows = answer.entries.iter().map(|it| {
        let (at, deed) = (format!("{:.0}", it.at), it.deed.to_string());
        [it.id.to_string(), at, it.actor.clone(), or_dash(&it.address), deed, or_dash(&it.subject), it.detail.clone()]
    });
    output::result(context.format, &answer, || table(["ID", "AT", "WHO", "FROM", "DID", "TO", "DETAIL"], rows))
}

pub async fn operation(context: &Context, command: args::Operation) -> Outcome {
    let client = context.connect().await?;
    match command {
        args::Operation::List { cluster, page } => {
            let request =
                client.request(Method::GET, "operations").query(&OperationQuery { cluster, limit: page.limit });
            let answer: Operations = client.json(request).await?;
            let rows = answer.operations.iter().map(|it| {
                let (kind, started) = (it.kind.to_string(), format!("{:.0}", it.started));
                [it.id.to_string(), kind, or_dash(&it.cluster), it.state.to_string(), started, it.actor.clone()]
            });
            output::result(context.format, &answer, || table(["ID", "KIND", "CLUSTER", "STATE", "STARTED", "BY"], rows))
        }
        args::Operation::Follow { id } => {
            let mut display = Display::new();
            let report = client.follow(&id, move |progress| display.show(&progress)).await?;
            let verdict = if report.failed() { "It has failed." } else { "It has succeeded." };
            output::result(context.format, &report, || {
                render::paragraphs([render::findings(&report.findings), verdict.into()])
            })?;
            Ok(Exit::failed_if(report.failed()))
        }
        args::Operation::Cancel { id } => cancel(context, &client, &id).await,
    }
}

/// Returns when it has ended, whichever way.
async fn cancel(context: &Context, client: &Client, id: &Name) -> Outcome {
    client.bytes(client.request(Method::POST, &format!("operations/{id}/cancel"))).await?;
    let followed = client.follow(id, drop).await;
    let operation: Operation = client.get(&format!("operations/{id}")).await?;
    match followed {
        Err(problem) if operation.ended.is_none() => Err(problem),
        _ => output::result(context.format, &operation, || {
            format!("The {} has ended: {}.", operation.kind, operation.state)
        }),
    }
}
