//! The two ways to prepare a host: user-data for a new one, ssh for one that exists.

use reqwest::Method;

use super::{
    Context, Outcome,
    args::{CloudInit, Install},
    input, output, ssh,
};
use crate::rest::bodies::{Ca, TrustedKey, UserData, UserDataRequest};

pub async fn cloud_init(context: &Context, args: CloudInit) -> Outcome {
    let agents = input::agents(args.agents)?;
    let client = context.connect().await?;
    let mut request =
        UserDataRequest { uses: args.uses, ttl_seconds: args.ttl, agents: Vec::new(), agent_url: args.agent_url };
    for agent in agents {
        client.bytes(client.request(Method::PUT, &format!("agents/{}", agent.pin.sha256)).body(agent.binary)).await?;
        request.agents.push(agent.pin.sha256);
    }
    let answer: UserData = client.post("user-data", &request).await?;
    output::result(context.format, &answer, || answer.user_data.expose().to_owned())
}

pub async fn install(context: &Context, Install { destination, agents, ssh_args }: Install) -> Outcome {
    let agents = input::agents(agents)?;
    let client = context.connect().await?;
    let ca: Ca = client.get("ca").await?;
    let trusted = TrustedKey { key: ssh::install(&destination, &ssh_args, &agents, &ca.certificate).await? };
    client.bytes(client.request(Method::POST, "trusted-keys").json(&trusted)).await?;
    output::result(context.format, &trusted, || {
        format!("The agent runs on {destination}.\nNext: add the host to the cluster file, and run `windlass apply`.")
    })
}
