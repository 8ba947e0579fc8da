//! The `windlass` command: a client of the REST API, which it serves itself unless it is given a server.

mod airgap;
mod args;
mod backup;
mod change;
mod client;
mod enrol;
mod history;
mod input;
mod inspect;
mod job;
mod kubeconfig;
mod live;
mod output;
mod references;
mod render;
mod server;
mod service_args;
mod ssh;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};
use windlass_shared::{manual, spec};

use self::{
    args::{Airgap, Cli, Command, Format},
    client::Client,
    output::Exit,
    service_args::Place,
};
use crate::rest::{self, Problem, ProblemCode, bodies::Template};

type Outcome = Result<Exit, Problem>;

/// What every command is given.
struct Context {
    format: Format,
    place: Place,
}

impl Context {
    /// May create the state, so a command checks its input first.
    async fn connect(&self) -> Result<Client, Problem> {
        match &self.place.server {
            Some(url) => Client::new(url.clone(), server::token_for(url)?, self.place.server_ca.as_deref()),
            None => server::in_process(&self.place).await,
        }
    }
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            if error.use_stderr() && asks_for_json() {
                output::json(&Problem::bad_request(&error)).ok();
            }
            error.exit()
        }
    };
    let level = if matches!(cli.command, Command::Serve(_)) { Level::INFO } else { Level::WARN };
    // sqlx warns of an unknown parameter of the URL with its value, which may be a password.
    let levels = Targets::new()
        .with_default(Level::WARN)
        .with_target("windlass", level)
        .with_target("sqlx_postgres::options", Level::ERROR);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(levels)
        .init();
    windlass_shared::pki::install_provider();

    let context = Context { format: cli.output, place: cli.place };
    let outcome = tokio::runtime::Runtime::new().map_err(failed).and_then(|runtime| {
        let outcome = runtime.block_on(run(&context, cli.command));
        // Dropping it would wait for name lookups that have long timed out.
        runtime.shutdown_background();
        outcome
    });
    ExitCode::from(outcome.unwrap_or_else(|problem| output::problem(context.format, &problem)) as u8)
}

async fn run(context: &Context, command: Command) -> Outcome {
    match command {
        Command::Init => {
            output::result(context.format, &Template { file: spec::TEMPLATE.into() }, || spec::TEMPLATE.into())
        }
        Command::CloudInit(args) => enrol::cloud_init(context, args).await,
        Command::Install(args) => enrol::install(context, args).await,
        Command::Apply(args) => change::apply(context, args).await,
        Command::Delete { name, change } => change::delete(context, name, change).await,
        Command::Orphans(args) => match args.remove.clone() {
            Some(id) => change::remove_orphan(context, id, args).await,
            None => inspect::orphans(context, args.provider).await,
        },
        Command::Airgap(Airgap::Pack(args)) => airgap::pack(context, args).await,
        Command::List => inspect::list(context).await,
        Command::Status { name } => inspect::status(context, &name).await,
        Command::Kubeconfig(args) => kubeconfig::kubeconfig(context, args).await,
        Command::Backup(args) => backup::backup(context, args).await,
        Command::Restore(args) => change::restore(context, args).await,
        Command::Reboot(args) => change::reboot(context, args).await,
        Command::Adopt(args) => change::adopt(context, args).await,
        Command::RotateCa(args) => change::rotate_ca(context, args).await,
        Command::Logs(args) => inspect::logs(context, args).await,
        Command::Doctor { name } => inspect::doctor(context, &name).await,
        Command::Bundle { name, to } => inspect::bundle(context, &name, to).await,
        Command::Operation(command) => history::operation(context, command).await,
        Command::Audit(args) => history::audit(context, args).await,
        Command::Serve(args) => server::serve(&context.place, args).await,
        Command::Token(command) => history::token(context, command).await,
        Command::MoveState => server::move_state(context).await,
        Command::Schema => output::json(&spec::json_schema()),
        Command::Openapi => output::json(&rest::document()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "windlass", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
        Command::Manual { share } => manual::write(Cli::command(), &share).map(|()| Exit::Done).map_err(failed),
    }
}

/// For a command line that clap has refused, and so says nothing about.
fn asks_for_json() -> bool {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    words.iter().any(|word| word == "-ojson" || word == "-o=json" || word == "--output=json")
        || words.windows(2).any(|pair| (pair[0] == "-o" || pair[0] == "--output") && pair[1] == "json")
}

fn failed(detail: impl ToString) -> Problem {
    Problem::new(ProblemCode::Internal, detail)
}
