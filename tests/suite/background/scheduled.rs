//! Commands that a step or a caller schedules for a moment.

use onceflow::OutcomeKind::*;
use onceflow::{Error, Tx};

use super::plans::*;
use crate::engine::world::{assert_fails, kind};
use crate::support::Db;

on_each_database!(
    a_step_schedules_replaces_and_cancels_by_name,
    a_scheduled_command_outlasts_transitions_and_keeps_its_metadata,
    scheduled_commands_and_timeouts_fire_in_one_order,
    scheduling_commits_with_its_transaction_and_once_for_its_key,
    schedules_that_race_lose_none,
    a_scheduled_command_that_cannot_apply_is_compensated_or_listed,
    scheduled_commands_are_bounded,
    a_scheduled_command_may_move_a_timeout_that_is_due,
    a_command_that_schedules_itself_for_the_past_stops,
    a_timeout_waits_for_a_scheduled_command_that_only_a_newer_version_can_read,
    a_scheduled_fact_for_a_deleted_document_is_listed,
);

fn schedule_mood(days: u32, mood: &str) -> Event {
    Event::Edit(Edit::ScheduleMood {
        days,
        mood: mood.into(),
    })
}

async fn a_step_schedules_replaces_and_cancels_by_name(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    for id in [1, 2] {
        billing.activate(id, "").await;
        billing.apply(id, schedule_mood(1, "first")).await;
    }
    billing.apply(1, schedule_mood(2, "second")).await;
    billing.apply(2, Event::Edit(Edit::Unschedule)).await;
    billing.create(3, "shy").await;
    let listed = billing.plans.timers(1).await.unwrap().remove(0);
    assert_eq!(
        listed.scheduled,
        Some(serde_json::json!({"Edit": {"Mood": "second"}}))
    );

    billing.pass(DAY + HOUR).await;
    assert_eq!(db.count("plans WHERE mood = '' OR mood = 'bold'").await, 3);
    billing.pass(DAY).await;
    assert_eq!(db.count("plans WHERE mood = 'second'").await, 1);
    assert_eq!(
        db.count("onceflow_due WHERE queue = 'scheduled:plan'")
            .await,
        0
    );
}

async fn a_scheduled_command_outlasts_transitions_and_keeps_its_metadata(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    let at = db.flow.now().await.unwrap() + DAY;
    let schedule = billing
        .plans
        .schedule(1, "decline's \0 name", at, Event::Decline);
    assert_eq!(kind(schedule.metadata("who", "ada")).await, Applied);
    billing.apply(1, Event::Pay { payment: 1 }).await;
    billing.pass(DAY + MINUTE).await;
    let last = billing.plans.history(1).await.unwrap().pop().unwrap();
    assert_eq!(
        (&*last.to, &last.metadata["who"]),
        ("past_due", &"ada".into())
    );
    assert_eq!(
        kind(billing.plans.unschedule(1, "decline's \0 name")).await,
        AlreadyDone
    );
    assert_eq!(
        kind(billing.plans.schedule(2, "x", at, Event::Cancel)).await,
        NotFound
    );
}

async fn scheduled_commands_and_timeouts_fire_in_one_order(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    for id in 0..20 {
        billing.activate(id, "quiet").await;
        let renewal = billing.plans.timers(id).await.unwrap()[0].at;
        for (name, at) in [("later", renewal + HOUR), ("same", renewal)] {
            assert_eq!(
                kind(billing.plans.schedule(id, name, at, mood(name))).await,
                Applied
            );
        }
    }
    billing.pass(63 * DAY).await;
    let invoice = |mood: &str| Effect::Invoice { mood: mood.into() };
    for id in 0..20 {
        assert_eq!(
            billing.effects(id).await,
            [invoice("same"), invoice("later")]
        );
    }
}

async fn scheduling_commits_with_its_transaction_and_once_for_its_key(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "quiet").await;
    let in_tx = |name: &'static str, result: Result<(), Error>| {
        db.flow.transaction(async move |tx: &Tx| {
            let at = tx.now().await? + DAY;
            tx.schedule::<Plans>(1, name, at, mood(name))
                .await?
                .applied()?;
            result
        })
    };
    in_tx("kept", Ok(())).await.unwrap();
    in_tx("undone", Err(Error::other("no"))).await.unwrap_err();
    assert_eq!(billing.timers(1).await, ["kept", "renew"]);

    let keyed = async |to| {
        let at = db.flow.now().await.unwrap() + HOUR;
        billing
            .plans
            .schedule(1, "keyed", at, mood(to))
            .key("web", 1)
            .await
    };
    assert!(!keyed("a").await.unwrap().is_replay());
    billing.pass(2 * HOUR).await;
    assert!(keyed("a").await.unwrap().is_replay());
    assert_fails!(keyed("b").await, Error::KeyReused);
    assert_eq!(billing.timers(1).await, ["kept", "warn", "renew"]);
}

async fn schedules_that_race_lose_none(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    let other: Billing = Billing::on(db.process().await);
    billing.activate(1, "").await;
    let now = db.flow.now().await.unwrap();
    let schedule_and_fire = async |process: &Billing, prefix: &str| {
        let commands = (0..30).map(|n| {
            process
                .plans
                .schedule(1, format!("{prefix}{n}"), now, mood("x"))
        });
        let workers = process.flow.workers();
        let (outcomes, drained) = tokio::join!(process.plans.fire_all(commands), workers.drain());
        assert!(outcomes.iter().all(Result::is_ok) && drained.is_ok());
    };
    tokio::join!(
        schedule_and_fire(&billing, "a"),
        schedule_and_fire(&other, "b")
    );
    billing.pass(MINUTE).await;
    assert_eq!(db.count("onceflow_history WHERE event = 'edit'").await, 60);
}

async fn a_scheduled_command_that_cannot_apply_is_compensated_or_listed(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    let at = db.flow.now().await.unwrap() + MINUTE;
    billing.create(1, "").await;
    billing.create(2, "").await;
    billing.activate(3, "").await;
    for (id, event, role) in [
        (1, Event::Pay { payment: 9 }, ""),
        (2, Event::Decline, ""),
        (3, Event::Cancel, "guest"),
    ] {
        assert_eq!(
            kind(
                billing
                    .plans
                    .schedule(id, "it", at, event)
                    .metadata("role", role)
            )
            .await,
            Applied
        );
    }
    billing.apply(1, Event::Cancel).await;
    billing.pass(2 * MINUTE).await;
    assert_eq!(billing.effects(1).await, [refund(9)]);
    let dead = billing.plans.dead_letters(10).await.unwrap();
    let dead: Vec<_> = dead
        .iter()
        .map(|letter| (letter.document, &*letter.error))
        .collect();
    assert_eq!(
        dead,
        [
            (2, "its event is not legal in Unpaid"),
            (3, r#"refused: "guests may not""#)
        ]
    );
    assert_eq!(billing.plans.discard_all(|_| true).await.unwrap(), 2);
    assert_eq!(
        db.count("onceflow_due WHERE queue = 'scheduled:plan'")
            .await,
        0
    );
}

async fn scheduled_commands_are_bounded(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    let at = db.flow.now().await.unwrap() + DAY;
    let schedule = |name: String, text: &str| billing.plans.schedule(1, name, at, mood(text));
    assert_fails!(
        schedule(String::new(), "").await,
        Error::Limit { .. },
        "name"
    );
    assert_fails!(
        schedule("big".into(), &"x".repeat(70_000)).await,
        Error::Limit { .. },
        "bytes"
    );
    let outcomes = billing
        .plans
        .fire_all((0..65).map(|n| schedule(n.to_string(), "")))
        .await;
    assert_eq!(outcomes.iter().position(Result::is_err), Some(64));
    assert_eq!(billing.timers(1).await.len(), 64 + 2);
}

async fn a_scheduled_command_may_move_a_timeout_that_is_due(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "quiet").await;
    let renewal = billing.plans.timers(1).await.unwrap()[0].at;
    assert_eq!(
        kind(
            billing
                .plans
                .schedule(1, "plan", renewal, Event::Edit(Edit::Backdate))
        )
        .await,
        Applied
    );
    billing.pass(32 * DAY).await;
    assert_eq!(billing.events(1).await, "pay edit renew");
}

async fn a_command_that_schedules_itself_for_the_past_stops(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "").await;
    let at = db.flow.now().await.unwrap().timestamp_micros();
    billing.apply(1, Event::Edit(Edit::Echo(at))).await;
    billing.pass(HOUR).await;
    assert_eq!(billing.events(1).await, "pay edit edit");
    assert_eq!(
        billing.plans.dead_letters(10).await.unwrap()[0]
            .timer
            .as_deref(),
        Some("echo")
    );
}

async fn a_timeout_waits_for_a_scheduled_command_that_only_a_newer_version_can_read(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "quiet").await;
    billing.apply(1, schedule_mood(30, "quiet")).await;
    db.execute("UPDATE onceflow_due SET payload = replace(payload, 'Mood', 'Tier')")
        .await;
    billing.pass(32 * DAY).await;
    assert_eq!(billing.events(1).await, "pay edit");
    db.execute("UPDATE onceflow_due SET payload = replace(payload, 'Tier', 'Mood')")
        .await;
    billing.pass(HOUR).await;
    assert_eq!(billing.events(1).await, "pay edit edit renew");
}

async fn a_scheduled_fact_for_a_deleted_document_is_listed(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "shy").await;
    let at = db.flow.now().await.unwrap() + HOUR;
    assert_eq!(
        kind(
            billing
                .plans
                .schedule(1, "debit", at, Event::Pay { payment: 1 })
        )
        .await,
        Applied
    );
    db.execute("DELETE FROM plans").await;
    billing.pass(20 * MINUTE).await;
    billing.pass(DAY).await;
    billing.pass(DAY).await;
    assert_eq!(billing.timers(1).await, ["debit"]);
    assert_eq!(
        billing.plans.dead_letters(10).await.unwrap()[0].error,
        "its document has been deleted"
    );
}
