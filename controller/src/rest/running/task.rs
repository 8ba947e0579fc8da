//! What an operation is to do. It is stored as it was asked, so that another controller can check it and go on.

use futures_util::future::{BoxFuture, OptionFuture};
use serde::{Deserialize, Serialize};
use windlass_shared::{
    digest::Digest,
    name::{ClusterId, Name},
    spec,
};

use crate::{
    apply::{Order, Restoration},
    backup::Knowledge,
    controller::Controller,
    error::Error,
    history::Deed,
    progress::Reporter,
    render::commas,
    report::{Options, Report},
    rest::{
        Problem, ProblemCode,
        bodies::{AdoptRequest, ApplyRequest, MAX_WAIT_SECONDS, OrphanRemoval, RebootRequest, RestoreRequest},
    },
    store::Rotation,
};

/// It is given a controller that holds the operation's locks.
pub(super) type Work = Box<dyn FnOnce(Controller, Reporter) -> BoxFuture<'static, Result<Report, Error>> + Send>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    Apply(Name, ApplyRequest),
    Delete(Name, Options),
    Reboot(Name, RebootRequest),
    Adopt(Name, AdoptRequest),
    RotateCa(Options),
    /// The id is read as a name, so that it is safe in a cloud's filter.
    RemoveOrphan(Name, OrphanRemoval),
}

fn work<F>(begin: impl FnOnce(Controller, Reporter) -> F + Send + 'static) -> Work
where
    F: Future<Output = Result<Report, Error>> + Send + 'static,
{
    Box::new(|controller, reporter| Box::pin(begin(controller, reporter)))
}

impl Task {
    pub(super) fn kind(&self) -> Deed {
        match self {
            Self::Apply(_, ApplyRequest { restore: Some(_), .. }) => Deed::Restore,
            Self::Apply(..) => Deed::Apply,
            Self::Delete(..) => Deed::Delete,
            Self::Reboot(..) => Deed::Reboot,
            Self::Adopt(..) => Deed::Adopt,
            Self::RotateCa(_) => Deed::RotateCa,
            Self::RemoveOrphan(..) => Deed::RemoveOrphan,
        }
    }

    pub(super) fn cluster(&self) -> Option<&Name> {
        match self {
            Self::Apply(name, _) | Self::Delete(name, _) | Self::Reboot(name, _) | Self::Adopt(name, _) => Some(name),
            Self::RotateCa(_) | Self::RemoveOrphan(..) => None,
        }
    }

    pub(super) fn options(&self) -> &Options {
        match self {
            Self::Apply(_, ApplyRequest { options, .. })
            | Self::Delete(_, options)
            | Self::Reboot(_, RebootRequest { options, .. })
            | Self::Adopt(_, AdoptRequest { options, .. })
            | Self::RotateCa(options)
            | Self::RemoveOrphan(_, OrphanRemoval { options, .. }) => options,
        }
    }

    /// For the audit log, so with nothing secret.
    pub(super) fn describe(&self) -> String {
        let listed = |what: &str, items: String| (!items.is_empty()).then(|| format!("{what} {items}"));
        let asked = match self {
            Self::Apply(_, ApplyRequest { file, agents, restore, .. }) => vec![
                listed("file", Digest::of_bytes(file.as_bytes()).to_string()),
                listed("agents", commas(agents)),
                restore.as_ref().and_then(|restore| listed("snapshot", restore.snapshot.sha256.to_string())),
            ],
            Self::Reboot(_, request) => vec![listed("nodes", commas(&request.nodes))],
            Self::Adopt(_, request) => vec![listed("addresses", commas(&request.addresses))],
            Self::RemoveOrphan(id, _) => vec![listed("id", id.to_string())],
            Self::Delete(..) | Self::RotateCa(_) => Vec::new(),
        };
        let options = self.options();
        let allowed =
            [options.allow_remove.then(|| "may remove nodes".into()), listed("forget", commas(&options.forget))];
        [Some("asked".to_owned())].into_iter().chain(asked).chain(allowed).flatten().collect::<Vec<_>>().join("; ")
    }

    pub(super) async fn check(self, controller: &Controller) -> Result<Work, Problem> {
        if self.options().wait_seconds > Some(MAX_WAIT_SECONDS) {
            return Err(Problem::bad_request(format!("waitSeconds may be at most {MAX_WAIT_SECONDS}")));
        }
        Ok(match self {
            Self::Apply(name, request) => {
                let order = order(name, request, controller).await?;
                work(async |it, reporter| it.apply(order, &reporter).await)
            }
            Self::Delete(name, options) => work(async move |it, reporter| it.delete(&name, options, reporter).await),
            Self::Reboot(name, RebootRequest { nodes, options }) => {
                work(async move |it, reporter| it.reboot(&name, &nodes, options, reporter).await)
            }
            Self::Adopt(name, AdoptRequest { addresses, options }) => {
                let wrong =
                    |error: spec::SpecError| Problem::bad_request(format!("{}\nhint: {}", error.message, error.hint));
                let addresses = addresses.iter().map(|text| spec::parse_address(text).map_err(wrong));
                let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
                work(async move |it, reporter| it.adopt(&name, &addresses, options, reporter).await)
            }
            Self::RotateCa(options) => work(async |it, reporter| it.rotate_ca(options, reporter).await),
            Self::RemoveOrphan(id, OrphanRemoval { provider, options }) => work(async move |it, reporter| {
                it.remove_orphan(ClusterId(id.to_string()), provider.as_slice(), options.dry_run, reporter).await
            }),
        })
    }

    /// What has in fact ended must not be made a second time.
    pub(super) async fn resume(self, controller: &Controller) -> Result<Work, Problem> {
        let store = controller.store();
        let record = OptionFuture::from(self.cluster().map(|name| store.cluster(name))).await.transpose()?.flatten();
        let is_under_way = match (self.kind(), record) {
            (Deed::Delete, None) => return Ok(work(async |_, _| Ok(Report::default()))),
            (Deed::Restore, record) => record.is_some_and(|it| it.restore.is_some()),
            (Deed::Reboot, record) => record.is_some_and(|it| !it.reboots.is_empty()),
            (Deed::RotateCa, _) => store.trusted().await?.1 != Rotation::None,
            _ => true,
        };
        if !is_under_way {
            return Err(Error::Interrupted("its controller has stopped at its very start or end").into());
        }
        self.check(controller).await
    }

    /// It holds every Secret, and each `restore` brings it.
    pub(super) fn snapshot(&self) -> Option<Digest> {
        let Self::Apply(_, ApplyRequest { restore, options, .. }) = self else { return None };
        restore.as_ref().filter(|_| !options.dry_run).map(|restore| restore.snapshot.sha256.clone())
    }
}

async fn order(name: Name, request: ApplyRequest, controller: &Controller) -> Result<Order, Problem> {
    let ApplyRequest { file, inputs, agents, restore, options } = request;
    let parse = move || match spec::parse_with(&file, &inputs) {
        Ok(spec) => Ok((spec, file)),
        Err(error) => Err(Problem::bad_file(&error, "file", &file)),
    };
    let (spec, text) =
        tokio::task::spawn_blocking(parse).await.map_err(|error| Problem::new(ProblemCode::Internal, error))??;
    if spec.name != name {
        return Err(Problem::bad_request(format!("the file describes the cluster {}, not {name}", spec.name)));
    }
    let agents = controller.binaries().pins(&agents).await?.all();
    let read = |RestoreRequest { snapshot, backup }| {
        controller.files().path(&snapshot.sha256).map_err(Error::from)?;
        let backup = backup.map(|text| Knowledge::read(text.expose())).transpose();
        backup
            .map(|backup| Restoration { snapshot, backup })
            .map_err(|why| Problem::bad_request(format!("the backup cannot be read: {why}")))
    };
    Ok(Order { file: spec, text, agents, restore: restore.map(read).transpose()?, options })
}
