use futures_util::TryStreamExt;

use super::*;
use crate::{
    history::TokenRole,
    report::{Options, Report},
    rest::bodies::{Event, RebootRequest},
    store::{
        Batch,
        tests::{Kind, State, on_both},
    },
};

const SERVICE: Life = Life::Service { look_every: Duration::MAX };

fn demo() -> Name {
    "demo".parse().unwrap()
}

fn caller() -> Caller {
    Caller { actor: "tester".into(), role: TokenRole::Admin, address: None, token: None }
}

fn delete() -> Task {
    Task::Delete(demo(), Options::default())
}

async fn runner(state: &State, life: Life) -> Arc<Runner> {
    let controller = Controller::open(state.folder.path(), state.database().as_ref()).await.unwrap();
    Runner::new(controller.clone(), Arc::new(Watch::new(controller)), Arc::new(Metrics::new()), life)
}

async fn read(runner: &Arc<Runner>, id: &Name, from: usize, role: TokenRole) -> String {
    runner.clone().follow(id.clone(), from, Caller { role, ..caller() }).try_collect().await.unwrap()
}

async fn error(runner: &Arc<Runner>, id: &Name) -> ProblemCode {
    match serde_json::from_str(read(runner, id, 0, TokenRole::Admin).await.lines().last().unwrap()).unwrap() {
        Event::Error(problem) => problem.code,
        other => panic!("{other:?}"),
    }
}

/// As a controller leaves it that is killed.
async fn abandon(runner: &Runner, task: Option<Task>) -> Name {
    let (id, started, state) = (new_id(), Timestamp::now(), OperationState::Running);
    let (kind, cluster, actor) = (Deed::Delete, Some(demo()), "tester".into());
    let operation = Operation { id: id.clone(), kind, cluster, dry_run: false, actor, started, ended: None, state };
    let task = task.map(|task| serde_json::to_string(&task).unwrap());
    runner.controller.store().begin_operation(&operation, task.as_deref(), None).await.unwrap();
    id
}

async fn a_stream_can_be_resumed_at_any_event_and_keeps_a_file_from_readers(kind: Kind) {
    let state = State::new(kind);
    let runner = runner(&state, SERVICE).await;
    let (store, id) = (runner.controller.store(), abandon(&runner, None).await);
    let batch = |events: std::ops::Range<usize>| Batch {
        first: events.start,
        lines: events.map(|it| format!("{it}\n")).collect(),
    };
    let report = Event::Report(Report { file: Some("password".into()), ..Report::default() }).line();
    for events in [0..2, 2..3, 2..5] {
        store.append_events(&id, &batch(events)).await.unwrap();
    }
    store.end_operation(&id, &batch(5..5), (OperationState::Succeeded, &report), None).await.unwrap();

    for from in 0..=5 {
        assert_eq!(read(&runner, &id, from, TokenRole::Admin).await, batch(from..5).lines.concat() + &report);
    }
    assert_eq!(read(&runner, &id, 6, TokenRole::Admin).await, "");
    assert_eq!(read(&runner, &id, 5, TokenRole::ReadOnly).await, Event::Report(Report::default()).line());
}

async fn another_controller_can_cancel_an_operation(kind: Kind) {
    let state = State::new(kind);
    let (one, other) = (runner(&state, SERVICE).await, runner(&state, SERVICE).await);
    let _held = one.controller.store().lock(LockName::Cluster(&demo()), || {}).await.unwrap();
    let id = one.start(&caller(), delete()).await.unwrap().id;

    other.sweep().await.unwrap();
    assert!(other.local().is_empty());
    other.cancel(&caller(), &id).await.unwrap();

    assert_eq!(error(&other, &id).await, ProblemCode::Cancelled);
    let entries = other.controller.store().audit(None, 9).await.unwrap();
    let deeds: Vec<_> = entries.iter().map(|it| (it.deed, it.detail.as_str())).collect();
    assert_eq!(deeds, [(Deed::Delete, "cancelled"), (Deed::Cancel, "delete"), (Deed::Delete, "asked")]);
}

async fn only_a_service_takes_over_and_only_what_is_safe_to_repeat(kind: Kind) {
    let state = State::new(kind);
    let (command, service) = (runner(&state, Life::OneCommand).await, runner(&state, SERVICE).await);
    let (of_a_command, of_a_service) = (abandon(&service, None).await, abandon(&service, Some(delete())).await);
    let reboot = abandon(&service, Some(Task::Reboot(demo(), RebootRequest::default()))).await;

    command.sweep().await.unwrap();
    assert_eq!(service.controller.store().running_operations().await.unwrap().len(), 2);
    service.sweep().await.unwrap();

    assert_eq!(error(&service, &of_a_command).await, ProblemCode::Interrupted);
    assert!(
        read(&service, &of_a_service, 0, TokenRole::Admin).await.ends_with(&Event::Report(Report::default()).line())
    );
    assert_eq!(error(&service, &reboot).await, ProblemCode::Interrupted);
}

async fn a_request_is_not_taken_over_once_a_later_one_has_had_the_cluster(kind: Kind) {
    let state = State::new(kind);
    let runner = runner(&state, SERVICE).await;
    let old = abandon(&runner, Some(delete())).await;
    let later = self::runner(&state, Life::OneCommand).await.start(&caller(), delete()).await.unwrap().id;
    assert_eq!(error(&runner, &later).await, ProblemCode::NoSuchCluster);

    runner.sweep().await.unwrap();

    assert_eq!(error(&runner, &old).await, ProblemCode::Interrupted);
}

async fn operations_keep_their_order_and_a_rotation_waits_for_all(kind: Kind) {
    let state = State::new(kind);
    let runner = runner(&state, SERVICE).await;
    let (store, other) = (runner.controller.store(), || Task::Delete("other".parse().unwrap(), Options::default()));
    let held = store.lock(LockName::Cluster(&demo()), || {}).await.unwrap();
    let mut ids = Vec::new();
    for task in [delete(), delete(), delete(), Task::RotateCa(Options::default()), other()] {
        ids.push(runner.start(&caller(), task).await.unwrap().id);
    }

    held.release().await;
    read(&runner, &ids[4], 0, TokenRole::Admin).await;

    let ends = store.audit(None, 5).await.unwrap().into_iter().rev().flat_map(|entry| entry.operation);
    assert_eq!(ends.collect::<Vec<_>>(), ids);
}

async fn dry_runs_push_no_other_operation_out(kind: Kind) {
    let state = State::new(kind);
    let runner = runner(&state, SERVICE).await;
    let (store, real) = (runner.controller.store(), abandon(&runner, None).await);
    let begun = store.operation(&real).await.unwrap();
    runner.sweep().await.unwrap();
    store.add_ended_dry_runs(1100).await;

    store.begin_operation(&Operation { id: new_id(), ..begun }, None, None).await.unwrap();

    assert!(store.operation(&real).await.is_ok() && store.operation(&"z1".parse().unwrap()).await.is_ok());
    assert!(store.operation(&"z1100".parse().unwrap()).await.is_err());
}

on_both!(
    operations_keep_their_order_and_a_rotation_waits_for_all,
    dry_runs_push_no_other_operation_out,
    a_stream_can_be_resumed_at_any_event_and_keeps_a_file_from_readers,
    another_controller_can_cancel_an_operation,
    only_a_service_takes_over_and_only_what_is_safe_to_repeat,
    a_request_is_not_taken_over_once_a_later_one_has_had_the_cluster,
);

#[test]
fn a_request_that_is_old_or_has_ended_three_controllers_is_given_up() {
    let task = Some(serde_json::to_string(&delete()).unwrap());
    let left =
        |attempts, last_heard| Leftover { task: task.clone(), is_cancelled: false, attempts, last_heard, events: 0 };
    let now = Timestamp::now();
    let resumes = [left(2, now), left(3, now), left(1, now - 2 * MAX_SILENCE)].map(|left| resumable(left).is_ok());
    assert_eq!(resumes, [true, false, false]);
}
