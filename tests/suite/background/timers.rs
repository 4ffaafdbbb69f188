//! Several timeouts in a state, and timeouts that follow the row.

use onceflow::{Error, Never, StateMachine, Workflow};
use sea_orm::entity::prelude::{DeriveActiveEnum, EnumIter};
use sea_orm::{Condition, EntityTrait};

use super::plans::*;
use crate::engine::world::assert_fails;
use crate::support::Db;

on_each_database!(
    a_self_loop_that_moves_the_moment_moves_its_timers,
    timers_that_fell_due_during_a_stop_fire_in_order,
    a_moment_that_apply_moves_is_followed,
    timers_that_lead_round_a_cycle_of_states_stop,
    missed_periods_are_each_billed_once,
    a_timeout_that_leaves_its_moment_in_the_past_does_not_run_away,
    timeouts_with_one_event_fire_once_each_and_every_repeats,
    a_row_can_lengthen_a_timeout_or_do_without_it,
    a_moment_that_other_code_puts_off_is_not_billed_early,
    a_refused_timeout_holds_up_no_later_one,
    a_timer_can_be_read_and_moved,
    arming_old_rows_repeats_no_reminder,
    a_diagram_shows_the_configured_durations,
    a_timeout_at_a_column_that_holds_no_moment_is_refused,
);

async fn a_self_loop_that_moves_the_moment_moves_its_timers(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "").await;
    billing
        .apply(1, Event::Edit(Edit::EndIn { days: 365 }))
        .await;
    for (time, events) in [
        (361 * DAY, "pay edit"),
        (DAY + MINUTE, "pay edit warn"),
        (2 * DAY, "pay edit warn"),
        (DAY, "pay edit warn renew"),
    ] {
        billing.pass(time).await;
        assert_eq!(billing.events(1).await, events);
    }
    assert_eq!(billing.timers(1).await, ["warn", "renew"]);
}

async fn timers_that_fell_due_during_a_stop_fire_in_order(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    for id in 0..20 {
        billing.create(id, "").await;
    }
    db.flow.fast_forward(11 * HOUR).await.unwrap();
    let other: Billing = Billing::on(db.process().await);
    tokio::join!(billing.pass(MINUTE), other.pass(MINUTE));
    for id in 0..20 {
        assert_eq!(billing.events(id).await, "remind cancel");
    }
    assert_eq!(db.count("onceflow_due").await, 0);
}

async fn missed_periods_are_each_billed_once(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "quiet").await;
    billing.pass(100 * DAY).await;
    assert_eq!(billing.events(1).await, "pay renew renew renew");
}

async fn a_timeout_that_leaves_its_moment_in_the_past_does_not_run_away(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "stuck").await;
    billing.activate(2, "restless").await;
    billing.pass(31 * DAY + MINUTE / 2).await;
    billing.pass(DAY).await;
    assert_eq!(billing.events(1).await, "pay warn renew");
    // The moment has moved, so the warning for the new one is due.
    assert_eq!(billing.events(2).await, "pay warn renew warn");
    assert_eq!(billing.timers(1).await, [""; 0]);
    let dead = billing.plans.dead_letters(10).await.unwrap();
    let renewal = dead
        .iter()
        .find(|letter| letter.timer.as_deref() == Some("renew"))
        .unwrap();
    assert_eq!(renewal.document, 2);
    assert!(renewal.error.contains("without end"), "{}", renewal.error);
}

async fn timeouts_with_one_event_fire_once_each_and_every_repeats(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "").await;
    billing.apply(1, Event::Decline).await;
    assert_eq!(billing.timers(1).await, ["dun", "dun#2", "nag"]);
    let mut days = Vec::new();
    for day in 1..=11 {
        let before = billing.events(1).await;
        billing.pass(DAY + MINUTE).await;
        let new = billing.events(1).await.split_off(before.len());
        days.extend((!new.is_empty()).then(|| format!("{day}{new}")));
    }
    assert_eq!(days, ["1 dun", "3 dun", "5 nag", "10 nag"]);
}

async fn a_row_can_lengthen_a_timeout_or_do_without_it(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "quiet").await;
    billing.create(2, "").await;
    billing.create(3, "").await;
    assert_eq!(billing.timers(1).await, ["cancel"]);
    billing.pass(20 * MINUTE).await;
    billing.apply(2, mood("quiet")).await;
    billing.apply(3, mood("patient")).await;
    billing.pass(39 * MINUTE).await;
    assert_eq!(billing.events(3).await, "edit");
    billing.pass(2 * MINUTE).await;
    assert_eq!(billing.events(3).await, "edit remind");
    billing.apply(3, mood("")).await;
    billing.pass(9 * HOUR).await;
    assert_eq!(billing.events(2).await, "edit cancel");
    assert_eq!(billing.events(3).await, "edit remind edit cancel");
}

async fn a_moment_that_other_code_puts_off_is_not_billed_early(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "").await;
    billing.activate(2, "").await;
    let later = (db.flow.now().await.unwrap() + 60 * DAY).format("%Y-%m-%d %H:%M:%S");
    db.execute(&format!(
        "UPDATE plans SET period_end = CASE id WHEN 1 THEN '{later}' ELSE period_end END"
    ))
    .await;
    db.execute("UPDATE plans SET period_end = NULL WHERE id = 2")
        .await;
    billing.pass(40 * DAY).await;
    assert_eq!(billing.events(1).await, "pay");
    billing.pass(21 * DAY).await;
    assert_eq!(billing.events(1).await, "pay warn renew");
    assert_eq!(
        (&*billing.events(2).await, billing.timers(2).await.len()),
        ("pay", 0)
    );
}

async fn a_refused_timeout_holds_up_no_later_one(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "grumpy").await;
    billing.create(2, "grumpy").await;
    billing.pass(HOUR).await;
    let backlog = billing.plans.timer_backlog().await.unwrap();
    assert_eq!((backlog.pending, backlog.failing, backlog.dead), (4, 0, 2));
    assert_eq!(
        billing.plans.timers(1).await.unwrap()[0].error.as_deref(),
        Some(r#"refused: "not now""#)
    );
    billing.apply(2, mood("")).await;
    assert_eq!(
        billing
            .plans
            .retry_all(|letter| letter.document == 2)
            .await
            .unwrap(),
        1
    );
    billing.pass(10 * HOUR).await;
    assert_eq!(billing.events(1).await, "cancel");
    assert_eq!(billing.events(2).await, "edit remind cancel");
}

async fn a_timer_can_be_read_and_moved(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "quiet").await;
    let (now, timers) = (
        db.flow.now().await.unwrap(),
        billing.plans.timers(1).await.unwrap(),
    );
    assert_eq!((timers.len(), &*timers[0].event), (1, "renew"));
    assert!((timers[0].at - (now + 31 * DAY)).num_minutes().abs() < 5);

    assert!(
        billing
            .plans
            .move_timer(1, "renew", now + DAY)
            .await
            .unwrap()
    );
    assert!(!billing.plans.move_timer(1, "remind", now).await.unwrap());
    assert_fails!(
        billing.plans.set_timeout(1, State::Active, DAY).await,
        Error::Misuse(_),
        "move_timer"
    );
    billing.pass(DAY + MINUTE).await;
    assert_eq!(billing.events(1).await, "pay renew");
}

async fn arming_old_rows_repeats_no_reminder(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "").await;
    billing.pass(HOUR).await;
    db.execute("INSERT INTO plans (id, state, version, mood) VALUES (2, 'unpaid', 0, '')")
        .await;
    assert_eq!(billing.plans.survey().await.unwrap().states[0].unarmed, 1);
    let armed = billing
        .plans
        .arm_timers(Condition::all())
        .run()
        .await
        .unwrap();
    assert_eq!(armed.applied, 1);
    assert_eq!(billing.timers(1).await, ["cancel"]);
    assert_eq!(billing.timers(2).await, ["remind", "cancel"]);
}

async fn a_diagram_shows_the_configured_durations(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.create(1, "patient").await;
    let row = plan::Entity::find()
        .one(db.flow.db())
        .await
        .unwrap()
        .unwrap();
    let (declared, configured) = (
        State::graph().to_dot(),
        billing.plans.graph_for(&row).to_dot(),
    );
    for label in [
        "cancel (after 10h)",
        "dun (after 1d, after 3d)",
        "warn (3d before period_end)",
        "nag (every 5d)",
    ] {
        assert!(declared.contains(label), "{label}: {declared}");
    }
    for label in [
        "cancel (after 20h)",
        "remind (after 1h)",
        "renew (at period_end)",
        "nag (every 10days)",
    ] {
        assert!(configured.contains(label), "{label}: {configured}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = Ring)]
#[transitions(Ring: Set => Set)]
pub enum Alarm {
    #[state(initial, timeout(at = label, event = Ring))]
    Set,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub enum Ring {
    Ring,
}

entity!(alarm, #[sea_orm(table_name = "alarms")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::Alarm,
    pub label: String,
});

async fn a_timeout_at_a_column_that_holds_no_moment_is_refused(db: &Db) {
    struct Alarms;
    impl Workflow for Alarms {
        const NAME: &str = "alarm";
        type Entity = alarm::Entity;
        type State = Alarm;
        type Refusal = Never;
        type Effect = Never;
        const STATE: alarm::Column = alarm::Column::State;
    }
    assert_fails!(db.flow.register(Alarms), Error::Misuse(_), "`at = label`");
}

async fn a_moment_that_apply_moves_is_followed(db: &Db) {
    let billing: Billing = Billing::new(db).await;
    billing.activate(1, "manual").await;
    billing.pass(63 * DAY).await;
    assert_eq!(billing.events(1).await, "pay warn renew warn renew");
    assert_eq!(billing.timers(1).await, ["warn", "renew"]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = Ring)]
#[transitions(Ring: Left => Right, Ring: Right => Left)]
pub enum Side {
    #[state(initial, timeout(at = start, event = Ring))]
    Left,
    #[state(timeout(at = start, after = "1h", event = Ring))]
    Right,
}

entity!(pendulum, #[sea_orm(table_name = "pendulums")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::Side,
    pub start: Date,
});

async fn timers_that_lead_round_a_cycle_of_states_stop(db: &Db) {
    struct Pendulums;
    impl Workflow for Pendulums {
        const NAME: &str = "pendulum";
        type Entity = pendulum::Entity;
        type State = Side;
        type Refusal = Never;
        type Effect = Never;
        const STATE: pendulum::Column = pendulum::Column::State;
    }
    db.create_table(pendulum::Entity).await;
    let pendulums = db.flow.register(Pendulums).unwrap();
    let start = sea_orm::Set((db.flow.now().await.unwrap() - 2 * DAY).date_naive());
    pendulums
        .create(
            ("a", 1),
            pendulum::ActiveModel {
                start,
                ..Default::default()
            },
        )
        .await
        .unwrap();
    db.flow.workers().drain().await.unwrap();
    assert_eq!(db.count("onceflow_history WHERE event = 'ring'").await, 2);
    assert_eq!(pendulums.timer_backlog().await.unwrap().dead, 1);
}
