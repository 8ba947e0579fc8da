//! What all commands that change something share: the plan, the question, the run and its summary.

use std::{
    io::{self, IsTerminal},
    time::Instant,
};

use serde_json::{Value, json};
use windlass_shared::finding::Code;

use super::{
    Context, Outcome,
    args::{Agents, Format},
    backup::Snapshot,
    client::Client,
    input::{self, Agent},
    live::Display,
    output::{self, Exit},
    references::Loaded,
    render,
};
use crate::{
    history::Operation,
    report::{Options, Report},
    rest::Problem,
};

#[derive(Default)]
pub struct Job {
    /// What the plan is for.
    pub subject: String,
    pub path: String,
    /// Without `options` and `agents`.
    pub body: Value,
    pub options: Options,
    pub question: String,
    /// Said on success, before the time that it took.
    pub verdict: String,
    pub next: String,
    /// What cannot be removed does not keep the rest, and even a plan with no step removes a record.
    pub removes: bool,
    pub timings: bool,
    pub loaded: Loaded,
    pub agents: Vec<Agent>,
    pub snapshot: Option<Snapshot>,
}

impl Job {
    pub async fn carry_out(&mut self, context: &Context, yes: bool) -> Outcome {
        let (client, format) = (&context.connect().await?, context.format);
        if (self.options.dry_run || !yes)
            && let Some(exit) = self.review(client, format).await?
        {
            return Ok(exit);
        }
        let start = Instant::now();
        let report = self.run(client, false).await?;
        let summary = self.summary(&report, start.elapsed().as_secs_f64());
        match &report.file {
            Some(file) => {
                output::note(&summary);
                output::result(format, &report, || file.clone())?
            }
            None => output::result(format, &report, || summary)?,
        };
        Ok(Exit::failed_if(report.failed()))
    }

    /// Shows the plan. `None` means that the user has agreed to it.
    async fn review(&mut self, client: &Client, format: Format) -> Result<Option<Exit>, Problem> {
        let plan = self.run(client, true).await?;
        let text = || render::plan(&self.subject, &plan);
        let show = || match &plan.file {
            Some(file) => {
                output::note(&text());
                output::result(format, &plan, || file.clone())
            }
            None => output::result(format, &plan, text),
        };
        let is_final =
            if self.removes { plan.failed() && plan.steps.is_empty() } else { plan.failed() || plan.steps.is_empty() };
        if self.options.dry_run || is_final {
            show()?;
            return Ok(Some(Exit::failed_if(plan.failed())));
        }
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            show()?;
            output::note("Nothing was changed: there is no terminal to ask on. Pass --yes to carry out this plan.");
            return Ok(Some(Exit::Usage));
        }
        // Beside the question, wherever stdout goes.
        output::note(&text());
        if output::confirm(self.question.clone()).await {
            return Ok(None);
        }
        output::result(format, &plan, || "Nothing was changed.".into())?;
        Ok(Some(Exit::Failed))
    }

    /// The agent beside this program is read only when the controller has a use for it.
    async fn run(&mut self, client: &Client, dry_run: bool) -> Result<Report, Problem> {
        let report = self.send(client, dry_run).await?;
        let wants_agent = report.findings.iter().any(|finding| finding.code == Code::AgentOutdated);
        if !(wants_agent && self.agents.is_empty() && self.body.get("file").is_some()) {
            return Ok(report);
        }
        self.agents = input::agents(Agents { files: Vec::new() })?;
        self.send(client, dry_run).await
    }

    async fn send(&self, client: &Client, dry_run: bool) -> Result<Report, Problem> {
        let mut body = self.body.clone();
        body["options"] = json!(Options { dry_run, ..self.options.clone() });
        if !self.agents.is_empty() {
            body["agents"] = self.agents.iter().map(|agent| json!(agent.pin.sha256)).collect();
        }
        for agent in &self.agents {
            agent.upload(client).await?;
        }
        if !dry_run {
            self.loaded.upload(client).await?;
            if let Some(snapshot) = &self.snapshot {
                snapshot.upload(client).await?;
            }
        }
        let Operation { id, .. } = client.post(&self.path, &body).await?;
        if client.outlives_this_command && !dry_run {
            output::note(&format!("This goes on if you leave. To stop it: windlass operation cancel {id}"));
        }
        let mut display = Display::new();
        client.follow(&id, |progress| display.show(&progress)).await
    }

    fn summary(&self, report: &Report, seconds: f64) -> String {
        let (name, timings) =
            (&self.subject, if self.timings { render::timings(&report.critical_path) } else { String::new() });
        let verdict = if report.failed() {
            format!("Failed after {seconds:.1}s.\nNext: fix the first cause above, then run the same command again.")
        } else if report.steps.is_empty() && !self.removes {
            format!("Nothing to do: {name} matches its file ({seconds:.1}s).\nNext: windlass status {name}")
        } else {
            format!(
                "{} {seconds:.1}s.{}",
                self.verdict,
                if self.next.is_empty() { String::new() } else { format!("\nNext: {}", self.next) }
            )
        };
        render::paragraphs([timings, render::findings(&report.findings), verdict])
    }
}
