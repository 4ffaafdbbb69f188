//! `flow.check()`, and what is refused without it.

use std::time::Duration;

use onceflow::ProblemKind::*;
use onceflow::migrations::{Migrator, MigratorTrait};
use onceflow::{Checkup, Error, Flow, Limits, Never, Retention, StateMachine, Workflow};
use sea_orm::entity::prelude::{DeriveActiveEnum, EnumIter};
use sea_orm::{ConnectionTrait, DbBackend};
use serde::{Deserialize, Serialize};

use super::{either, flow_with};
use crate::background::plans::*;
use crate::engine::world::assert_fails;
use crate::support::Db;

on_each_database!(
    a_changed_workflow_is_told_of_each_thing_that_it_cannot_read,
    rows_that_other_code_moved_and_work_with_no_worker_are_named,
    missing_tables_and_columns_are_named,
    a_setting_that_loses_commits_is_named,
    a_pruned_history_is_no_problem,
    work_that_a_renamed_workflow_left_behind_is_named,
);
on_each_server!(
    a_state_that_its_column_cannot_hold_is_named,
    a_read_only_server_is_named,
    a_locked_table_does_not_make_the_check_wait_for_ever,
);

/// The next version: `PastDue` and the reminder are gone, `Unpaid` has a new timeout, `Pay` has
/// another field, and `Edit` is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = NextEvent)]
#[transitions(Pay: Unpaid => Active, Cancel: any => Cancelled, Archive: Unpaid => Cancelled)]
pub enum NextState {
    #[state(initial, timeout(after = "10h", event = Cancel), timeout(after = "5h", event = Archive))]
    Unpaid,
    Active,
    #[state(terminal)]
    Cancelled,
}

#[derive(Serialize, Deserialize)]
pub enum NextEvent {
    Pay { payment: i64, currency: String },
    Cancel,
    Archive,
}

#[derive(Serialize, Deserialize)]
enum NextEffect {
    Refund {},
}

entity!(next_plan, #[sea_orm(table_name = "plans")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::NextState,
});

struct NextPlans;

impl Workflow for NextPlans {
    const NAME: &str = "plan";
    type Entity = next_plan::Entity;
    type State = NextState;
    type Refusal = Never;
    type Effect = NextEffect;
    const STATE: next_plan::Column = next_plan::Column::State;
}

#[track_caller]
fn assert_names(checkup: &Checkup, expected: &[(onceflow::ProblemKind, &str)]) {
    assert_eq!(checkup.problems.len(), expected.len(), "{checkup}");
    for (kind, words) in expected {
        let mut problems = checkup.problems.iter();
        assert!(
            problems.any(|p| p.kind == *kind && p.what.contains(words) && !p.remedy.is_empty()),
            "{words}: {checkup}"
        );
    }
}

async fn a_changed_workflow_is_told_of_each_thing_that_it_cannot_read(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "shy").await;
    billing.create(2, "").await;
    billing.activate(3, "").await;
    billing.apply(3, Event::Decline).await;
    assert!(
        billing
            .plans
            .fire(9, Event::Pay { payment: 5 })
            .await
            .unwrap()
            .is_parked()
    );
    billing.emit([(1, refund(777)), (2, mail("secret"))]).await;
    assert_names(&db.flow.check().await.unwrap(), &[]);

    let next = db.process().await;
    next.register(NextPlans).unwrap();
    let stored = async || {
        [
            db.count("onceflow_due WHERE claim = 0").await,
            db.count("onceflow_history").await,
        ]
    };
    let before = stored().await;
    let checkup = tokio::spawn(async move { next.check().await })
        .await
        .unwrap()
        .unwrap();
    assert_names(
        &checkup,
        &[
            (UnknownState, r#""past_due": 1"#),
            (MissingTimer, "`archive`: 2"),
            (
                UnreadableTimer,
                r#"`remind` timers in "unpaid", which has no such timeout now: 2"#,
            ),
            (UnreadableTimer, "`dun` timers"),
            (UnreadableTimer, "`dun#2` timers"),
            (UnreadableTimer, "`nag` timers"),
            (
                UnreadableTimer,
                r#"scheduled `edit` commands that this version cannot read: 1, such as in document "1""#,
            ),
            (UnreadableParkedCommand, "parked `pay`"),
            (
                UnreadableEffect,
                "`effects:plan` that this version cannot read",
            ),
            (UnreadableEffect, "`effects:plan#mail`, a channel"),
        ],
    );
    let printed = checkup.to_string();
    assert!(
        !printed.contains("secret") && !printed.contains("777"),
        "{printed}"
    );
    assert_eq!(stored().await, before);
}

async fn rows_that_other_code_moved_and_work_with_no_worker_are_named(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    for id in 1..=3 {
        billing.create(id, "").await;
    }
    billing.emit([(3, mail("hello"))]).await;
    db.execute("UPDATE plans SET state = 'cancelled' WHERE id = 1")
        .await;
    db.execute("UPDATE plans SET state = 'UNPAID' WHERE id = 2")
        .await;
    db.execute("INSERT INTO plans (id, state, version, mood) VALUES (4, 'unpaid', 0, '')")
        .await;
    db.flow.fast_forward(HOUR).await.unwrap();
    assert_names(
        &db.flow.check().await.unwrap(),
        &[
            (
                MovedByOtherCode,
                r#"in "cancelled" whose history ends in "unpaid": 1"#,
            ),
            (UnknownState, "UNPAID"),
            (NoWorker, "`effects:plan#mail` has waited 1h"),
            (NoWorker, "`timers:plan` has waited 30m"),
        ],
    );

    db.execute("UPDATE plans SET state = 'unpaid' WHERE id = 2")
        .await;
    let record = billing.plans.force(
        1,
        State::Cancelled,
        State::Cancelled,
        "ada",
        "cancelled by a script",
    );
    record.await.unwrap().applied().unwrap();
    db.flow
        .workers()
        .channel(&billing.plans, "mail", async |_| Ok(()))
        .drain()
        .await
        .unwrap();
    assert_names(&db.flow.check().await.unwrap(), &[]);
}

async fn missing_tables_and_columns_are_named(db: &Db) {
    let _billing: Billing = Billing::new(db).await;
    db.execute("ALTER TABLE plans DROP COLUMN mood").await;
    assert_names(&db.flow.check().await.unwrap(), &[(UnreadableRows, "mood")]);
    Migrator::down(db.flow.db(), Some(1)).await.unwrap();
    let checkup = db.process().await.check().await.unwrap();
    assert!(
        checkup
            .problems
            .iter()
            .all(|problem| problem.kind == NotMigrated),
        "{checkup}"
    );
    for words in [
        "`onceflow_due` lacks a column",
        "`onceflow_actions` is missing",
    ] {
        assert!(checkup.to_string().contains(words), "{checkup}");
    }
}

async fn a_setting_that_loses_commits_is_named(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    let (mut options, mut expected) = (onceflow::connect_options(&db.url), Vec::new());
    options.max_connections(1);
    let pool = sea_orm::Database::connect(options).await.unwrap();
    let careless = match db.backend {
        DbBackend::Postgres => {
            expected.extend([
                (UnsafeSetting, "synchronous_commit"),
                (UnsafeSetting, "UNLOGGED"),
            ]);
            "SET synchronous_commit = off; ALTER TABLE onceflow_receipts SET UNLOGGED"
        }
        // Its settings for durability are the whole server's, which other tests share.
        DbBackend::MySql => {
            expected.push((NoTransactions, "`plans` uses MyISAM"));
            "ALTER TABLE plans ENGINE = MyISAM"
        }
        _ => {
            expected.push((UnsafeSetting, "synchronous"));
            "PRAGMA synchronous = NORMAL"
        }
    };
    pool.execute_unprepared(careless).await.unwrap();
    let billing: Billing = Billing::on(Flow::new(pool).unwrap());
    assert_names(&billing.flow.check().await.unwrap(), &expected);

    if db.backend == DbBackend::MySql {
        assert_fails!(
            billing.plans.fire(1, Event::Cancel).await,
            Error::Misuse(_),
            "ENGINE = InnoDB"
        );
        assert_eq!(db.count("plans WHERE state = 'unpaid'").await, 1);
        db.execute("ALTER TABLE plans ENGINE = InnoDB").await;
        billing.apply(1, Event::Cancel).await;
    }
}

async fn a_state_that_its_column_cannot_hold_is_named(db: &Db) {
    let _billing: Billing = Billing::new(db).await;
    let as_enum = either(
        db,
        "CREATE TYPE plan_state AS ENUM ('unpaid', 'active', 'cancelled');
         ALTER TABLE plans ALTER state TYPE plan_state USING CAST(state AS plan_state)",
        "ALTER TABLE plans MODIFY state ENUM('unpaid', 'active', 'cancelled')",
    );
    let too_short = either(
        db,
        "ALTER TABLE plans ALTER state TYPE VARCHAR(8)",
        "ALTER TABLE plans MODIFY state VARCHAR(8)",
    );
    let mut changes = vec![(as_enum, "past_due"), (too_short, "cancelled")];
    if db.backend == DbBackend::Postgres {
        changes.push((
            "ALTER TABLE plans ALTER state TYPE TEXT, ADD CHECK (state <> 'active')",
            "active",
        ));
    }
    for (change, state) in changes {
        db.execute(change).await;
        let process: Billing = Billing::on(db.process().await);
        assert_names(
            &process.flow.check().await.unwrap(),
            &[(StateDoesNotFit, &format!("the state {state:?}"))],
        );
    }
}

async fn a_pruned_history_is_no_problem(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    let force = (billing.plans).force(1, State::Unpaid, State::Active, "ada", "paid in cash");
    force.await.unwrap().applied().unwrap();
    billing.apply(1, Event::Cancel).await;
    billing.pass(DAY).await;
    let retention = Retention {
        history: Some(HOUR),
        ..Retention::default()
    };
    db.flow.prune(retention).await.unwrap();
    assert_eq!(db.count("onceflow_history").await, 1);
    assert_names(&db.flow.check().await.unwrap(), &[]);
}

async fn work_that_a_renamed_workflow_left_behind_is_named(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    db.execute("UPDATE onceflow_due SET queue = 'timers:subscription'")
        .await;
    db.flow.fast_forward(HOUR).await.unwrap();
    assert_names(
        &db.flow.check().await.unwrap(),
        &[
            (MissingTimer, "`cancel`: 1"),
            (NoWorker, "`timers:subscription` has waited 30m"),
        ],
    );
}

async fn a_read_only_server_is_named(db: &Db) {
    let _billing: Billing = Billing::new(db).await;
    let billing: Billing = Billing::on(flow_with(&db.url, 1, Limits::default()).await);
    // Other tests share the server, so only this pool's one connection is made read-only.
    let read_only = either(
        db,
        "SET default_transaction_read_only = on",
        "SET SESSION TRANSACTION READ ONLY",
    );
    let pool = billing.flow.db();
    pool.execute_unprepared(read_only).await.unwrap();
    assert_names(
        &billing.flow.check().await.unwrap(),
        &[(UnsafeSetting, "read-only")],
    );
}

async fn a_locked_table_does_not_make_the_check_wait_for_ever(db: &Db) {
    let _billing: Billing = Billing::new(db).await;
    let mut limits = Limits::default();
    limits.lock_wait = Duration::from_secs(2);
    let billing: Billing = Billing::on(flow_with(&db.url, 4, limits).await);
    let deploy = flow_with(&db.url, 1, Limits::default()).await;
    let lock = either(db, "BEGIN; LOCK TABLE plans", "LOCK TABLES plans WRITE");
    deploy.db().execute_unprepared(lock).await.unwrap();
    let checkup = tokio::time::timeout(Duration::from_secs(60), billing.flow.check()).await;
    deploy.db().close_by_ref().await.unwrap();
    assert_fails!(checkup.unwrap(), Error::Conflict(_), "locked");
}
