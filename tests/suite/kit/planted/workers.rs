//! Bugs in effect handlers and sagas.

use onceflow::testing::proptest::prelude::*;
use onceflow::testing::{Check, Fallible, Law, Outside, World};
use onceflow::{
    Delivery, Error, Failure, Flow, Never, StateMachine, Step, Time, Tx, Workers, Workflow,
};
use sea_orm::sea_query::Expr;
use sea_orm::{
    ActiveModelTrait, ColumnTrait, DeriveActiveEnum, EntityTrait, EnumIter, IntoActiveModel,
    QueryFilter, QuerySelect, Set, TransactionTrait,
};
use serde::{Deserialize, Serialize};

use super::handlers::seen;
use crate::kit::orders::*;

/// Workers that hand each of `W`'s effects to `handler`.
pub fn relay<W: Workflow, F: Future<Output = Result<(), Failure>> + Send + 'static>(
    handler: impl Fn(Flow, Outside, Delivery<W>) -> F + Clone + Send + Sync + 'static,
) -> impl Fn(&World) -> Fallible<Workers> {
    move |world| {
        let flow = world.flow().clone();
        let outside = world.outside().clone();
        let handler = handler.clone();
        let deliver = move |delivery| handler(flow.clone(), outside.clone(), delivery);
        Ok(world.flow().workers().relay(&world.documents()?, deliver))
    }
}

fn with_order() -> Check {
    with_wallet()
        .workflow(|| ORDERS)
        .document::<Orders>(new_order().into_active_model(), events())
}

fn mail_sent_without_a_key(has_bug: bool) -> Check {
    with_order().workers(relay::<Orders, _>(move |_, mail, delivery| async move {
        match has_bug {
            true => mail.send(delivery.effect).await,
            false => mail.send_once(delivery.id, delivery.effect).await,
        }
        Ok(())
    }))
}

/// It survives any redelivery, but not one that overlaps the first.
fn loyalty_points_checked_and_then_awarded(has_bug: bool) -> Check {
    let award = move |flow: Flow, _, delivery: Delivery<Orders>| async move {
        if !has_bug {
            let work = async |tx: &Tx| Ok::<_, Error>(credit(tx, 10).await?);
            flow.once(("points", delivery.id), &(), work).await?;
            return Ok(());
        }
        let request = delivery.id.to_string();
        let earlier = seen::Entity::find().filter(seen::Column::Request.eq(&request));
        if earlier.one(flow.db()).await?.is_none() {
            let txn = flow.db().begin().await?;
            let row = seen::ActiveModel {
                request: Set(request),
                ..Default::default()
            };
            seen::Entity::insert(row).exec(&txn).await?;
            credit(&txn, 10).await?;
            txn.commit().await?;
        }
        Ok(())
    };
    with_order().table(seen::Entity).workers(relay(award))
}

fn cashback_overwrites_a_top_up(has_bug: bool) -> Check {
    let cashback = move |flow: Flow, _, delivery: Delivery<Orders>| async move {
        let earlier = balance(flow.db()).await?;
        let work = async move |tx: &Tx| {
            let locked = wallet::Entity::find().lock_exclusive().all(tx).await?;
            let cents = if has_bug { earlier } else { locked[0].cents };
            let row = wallet::ActiveModel {
                id: Set(1),
                cents: Set(cents + 5),
            };
            Ok::<_, Error>(row.update(tx).await.map(drop)?)
        };
        flow.once(("cashback", delivery.id), &(), work).await?;
        Ok(())
    };
    with_order()
        .requests("top up", 1..100_i64, top_up)
        .workers(relay(cashback))
}

fn provider_error_logged_and_forgotten(has_bug: bool) -> Check {
    with_order().workers(relay::<Orders, _>(
        move |_, provider, delivery| async move {
            match provider.call_once(delivery.id, delivery.effect, ()).await {
                Err(error) if !has_bug => Err(error.into()),
                _ => Ok(()),
            }
        },
    ))
}

fn new_provider_key_for_each_try(has_bug: bool) -> Check {
    with_order().workers(relay::<Orders, _>(
        move |_, provider, delivery| async move {
            let attempt = if has_bug { delivery.failures } else { 0 };
            let key = format!("{}-{attempt}", delivery.id);
            Ok(provider.call_once(key, delivery.effect, ()).await?)
        },
    ))
}

/// The second payment that has to go back is taken for the first.
fn one_provider_key_for_a_whole_order(has_bug: bool) -> Check {
    with_order().workers(relay::<Orders, _>(
        move |_, provider, delivery| async move {
            if let Effect::Return { payment_id } = delivery.effect {
                let id = if has_bug {
                    delivery.document
                } else {
                    payment_id
                };
                let key = format!("refund-{id}");
                provider.send_once(key, delivery.effect).await;
            }
            Ok(())
        },
    ))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = HoldEvent)]
#[transitions(Lapse: Held => Lapsed, Renew: Lapsed => Held, Buy: Held => Sold)]
pub enum HoldState {
    #[state(initial, timeout(after = "10m", event = Lapse))]
    Held,
    Lapsed,
    #[state(terminal)]
    Sold,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HoldEvent {
    Lapse,
    Renew,
    Buy,
}

entity!(hold, #[sea_orm(table_name = "holds")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::HoldState,
    pub has_seat: bool,
});

struct Holds;

impl Workflow for Holds {
    const NAME: &str = "hold";
    type Entity = hold::Entity;
    type State = HoldState;
    type Refusal = Never;
    type Effect = String;
    const STATE: hold::Column = hold::Column::State;

    fn decide(
        &self,
        row: &mut hold::Model,
        event: &HoldEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        row.has_seat |= matches!(event, HoldEvent::Renew);
        Ok(match event {
            HoldEvent::Lapse => Step::new().emit("free the seat".into()),
            _ => Step::new(),
        })
    }
}

/// The hold is renewed between its timer and the timer's effect.
fn seat_freed_after_its_hold_was_renewed(has_bug: bool) -> Check {
    let free = move |flow: Flow, _, _: Delivery<Holds>| async move {
        let mut update =
            hold::Entity::update_many().col_expr(hold::Column::HasSeat, Expr::value(false));
        if !has_bug {
            update = update.filter(hold::Column::State.eq(HoldState::Lapsed));
        }
        update.exec(flow.db()).await?;
        Ok(())
    };
    let row = hold::ActiveModel {
        id: Set(1),
        has_seat: Set(true),
        ..Default::default()
    };
    let events = prop_oneof![Just(HoldEvent::Renew), Just(HoldEvent::Buy)];
    Check::new()
        .workflow(|| Holds)
        .document::<Holds>(row, events)
        .workers(relay(free))
        .invariant("a live hold has its seat", async |world| {
            let hold = world.row::<Holds>(1).await?;
            Ok(hold.has_seat || hold.state == HoldState::Lapsed)
        })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(rs_type = "String", db_type = "Text", rename_all = "snake_case")]
#[machine(event = TripEvent)]
#[transitions(
    Book: Draft => Reserving,
    Reserved: Reserving => Charging,
    Charged: Charging => Ticketing,
    Ticketed: Ticketing => Booked,
    Cancel: Draft | Reserving | Charging | Ticketing => Cancelled,
)]
pub enum TripState {
    #[state(initial)]
    Draft,
    Reserving,
    Charging,
    Ticketing,
    #[state(terminal)]
    Booked,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TripEvent {
    Book,
    Reserved,
    Charged,
    Ticketed,
    Cancel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TripEffect {
    Reserve,
    Charge,
    Ticket,
    Refund,
}

entity!(trip, #[sea_orm(table_name = "trips")] {
    #[sea_orm(primary_key)]
    pub id: i64,
    pub state: super::TripState,
});

struct Trips {
    refunds_a_late_charge: bool,
}

impl Workflow for Trips {
    const NAME: &str = "trip";
    type Entity = trip::Entity;
    type State = TripState;
    type Refusal = Never;
    type Effect = TripEffect;
    const STATE: trip::Column = trip::Column::State;

    fn decide(
        &self,
        row: &mut trip::Model,
        event: &TripEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        Ok(match (event, row.state) {
            (TripEvent::Book, _) => Step::new().emit(TripEffect::Reserve),
            (TripEvent::Reserved, _) => Step::new().emit(TripEffect::Charge),
            (TripEvent::Charged, _) => Step::new().emit(TripEffect::Ticket),
            (TripEvent::Cancel, TripState::Ticketing) => Step::new().emit(TripEffect::Refund),
            _ => Step::new(),
        })
    }

    fn too_late(&self, _: &trip::Model, event: &TripEvent) -> Vec<TripEffect> {
        let is_owed = self.refunds_a_late_charge && matches!(event, TripEvent::Charged);
        Vec::from_iter(is_owed.then_some(TripEffect::Refund))
    }
}

/// The trip is cancelled after its second step was asked for, and before that step has run.
fn saga_keeps_a_charge_that_a_cancel_overtook(has_bug: bool) -> Check {
    let step = |_, provider: Outside, delivery: Delivery<Trips>| async move {
        provider
            .call_once(delivery.id, &delivery.effect, ())
            .await?;
        let event = match delivery.effect {
            TripEffect::Reserve => TripEvent::Reserved,
            TripEffect::Charge => TripEvent::Charged,
            TripEffect::Ticket => TripEvent::Ticketed,
            TripEffect::Refund => return Ok(()),
        };
        delivery.next.fire(event)
    };
    let row = trip::ActiveModel {
        id: Set(1),
        ..Default::default()
    };
    let events = prop_oneof![Just(TripEvent::Book), Just(TripEvent::Cancel)];
    let refunds_a_late_charge = !has_bug;
    Check::new()
        .workflow(move || Trips {
            refunds_a_late_charge,
        })
        .document::<Trips>(row, events)
        .workers(relay(step))
        .finally("only a booked trip keeps its charge", async |world| {
            let calls = world.outside().received();
            let count = |name: &str| calls.iter().filter(|call| *call == name).count();
            let is_booked = world.row::<Trips>(1).await?.state == TripState::Booked;
            Ok(count("Charge") == count("Refund") + usize::from(is_booked))
        })
}

planted! {
    mail_sent_without_a_key breaks Effects,
    loyalty_points_checked_and_then_awarded breaks Serial,
    cashback_overwrites_a_top_up breaks Serial,
    provider_error_logged_and_forgotten breaks Effects,
    new_provider_key_for_each_try breaks Effects,
    one_provider_key_for_a_whole_order breaks Distinct,
    seat_freed_after_its_hold_was_renewed breaks Invariant,
    saga_keeps_a_charge_that_a_cancel_overtook breaks Invariant,
}
