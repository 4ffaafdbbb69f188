//! A small shop that most of the tests share.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use onceflow::{
    Abort, Change, Documents, EventOf, Fire, Flow, IdOf, Never, Outcome, OutcomeKind, StateMachine,
    Step, Time, Tx, Workflow,
};
use sea_orm::Set;
use sea_orm::entity::prelude::*;
use serde::{Deserialize, Serialize};

use crate::support::{Db, own_sql};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "order", event = OrderEvent)]
#[transitions(
    Pay: Created => Paid,
    Ship: Paid => Shipped,
    Cancel: Created | Paid => Cancelled,
    Expire: Created => Cancelled,
    Note: Created => Created,
    Hold: Created => Held,
    Release: Held => Created,
    Remind: Held => Held,
)]
pub enum OrderState {
    #[state(initial, timeout(after = "30m", event = Expire))]
    Created,
    #[state(timeout(after = "1d", event = Remind))]
    Held,
    Paid,
    #[state(terminal)]
    Shipped,
    #[state(terminal)]
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OrderEvent {
    Pay { payment: Option<i64> },
    Ship,
    Cancel,
    Expire,
    Note(String),
    Hold,
    Release,
    Remind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Confirm,
    Refund(Option<i64>),
    Numbered(i64),
    Sms,
}

pub fn pay(payment: i64) -> OrderEvent {
    OrderEvent::Pay {
        payment: Some(payment),
    }
}

/// With no occurrence.
pub const PAY: OrderEvent = OrderEvent::Pay { payment: None };

pub fn note(text: &str) -> OrderEvent {
    OrderEvent::Note(text.into())
}

entity!(order, #[sea_orm(table_name = "orders")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::OrderState,
    pub version: i32,
    pub tenant: i32,
    pub deleted: bool,
    #[sea_orm(unique)]
    pub tag: Option<String>,
    #[sea_orm(column_type = "Text")]
    pub notes: String,
    pub updated_at: Option<DateTimeUtc>,
});

#[derive(Default)]
pub struct Orders {
    pub decisions: AtomicUsize,
}

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = OrderState;
    type Refusal = String;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;
    const VERSION: Option<order::Column> = Some(order::Column::Version);
    const UPDATED_AT: Option<order::Column> = Some(order::Column::UpdatedAt);
    const OWNER: Option<order::Column> = Some(order::Column::Tenant);

    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        match event {
            OrderEvent::Pay { payment } => payment.map(|id| id.to_string()),
            _ => None,
        }
    }

    fn visible(&self, row: &order::Model) -> bool {
        !row.deleted
    }

    fn decide(
        &self,
        row: &mut order::Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, String> {
        self.decisions.fetch_add(1, SeqCst);
        match event {
            _ if row.notes == "frozen" => return Err("frozen".into()),
            _ if row.notes == "cursed" => panic!("cursed"),
            OrderEvent::Pay { .. } => return Ok(Step::new().emit(Effect::Confirm)),
            OrderEvent::Note(text) if text.starts_with('#') => row.tag = Some(text.clone()),
            OrderEvent::Note(text) if text.starts_with("emit ") => {
                let first: i64 = text[5..].parse().unwrap();
                return Ok((first..first + 10)
                    .map(Effect::Numbered)
                    .fold(Step::new(), Step::emit));
            }
            OrderEvent::Note(text) if text == "untag" => row.tag = None,
            OrderEvent::Note(text) if text == "cheat" => row.state = OrderState::Paid,
            OrderEvent::Note(text) => row.notes.extend(text.chars().take(100)),
            _ => {}
        }
        Ok(Step::new())
    }

    fn too_late(&self, _: &order::Model, event: &OrderEvent) -> Vec<Effect> {
        match *event {
            OrderEvent::Pay { payment } => vec![Effect::Refund(payment)],
            _ => vec![],
        }
    }

    fn timeout(&self, row: &order::Model, _: OrderState, declared: Duration) -> Duration {
        if row.tenant == PATIENT_TENANT {
            declared * 10
        } else {
            declared
        }
    }

    fn at_most_once(&self, effect: &Effect) -> bool {
        *effect == Effect::Sms
    }
}

pub const PATIENT_TENANT: i32 = 99;

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, DeriveActiveEnum, StateMachine)]
#[sea_orm(
    rs_type = "String",
    db_type = "String(StringLen::N(32))",
    rename_all = "snake_case"
)]
#[machine(name = "payment", event = PaymentEvent)]
#[transitions(
    Authorize: Pending => Authorized,
    Capture: Authorized => Captured,
    Fail: Pending | Authorized => Failed,
    Refund: Captured | PartlyRefunded => PartlyRefunded | Refunded,
    Chargeback: Captured | PartlyRefunded => PartlyRefunded | Refunded,
)]
pub enum PaymentState {
    #[state(initial)]
    Pending,
    Authorized,
    Captured,
    PartlyRefunded,
    #[state(terminal)]
    Refunded,
    #[state(terminal)]
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PaymentEvent {
    Authorize,
    Capture(Then),
    Fail,
    Refund { cents: i64, id: Option<String> },
    Chargeback { cents: i64, id: String },
}

/// What a capture's `apply` does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Then {
    PayOrder,
    PayOrderIfThere,
    InsistOnPaying,
    PayThenRefuse,
    PayThenPanic,
    Reenter,
    FailPayment(i64),
    Sql(String),
    SwallowSql(String),
}

pub fn refund(cents: i64) -> PaymentEvent {
    PaymentEvent::Refund { cents, id: None }
}

entity!(payment, #[sea_orm(table_name = "payments")] {
    #[sea_orm(primary_key, auto_increment = false)]
    pub id: i64,
    pub state: super::PaymentState,
    pub cents: i64,
});

/// A payment belongs to the order with the same id.
pub struct Payments;

impl Workflow for Payments {
    const NAME: &str = "payment";
    type Entity = payment::Entity;
    type State = PaymentState;
    type Refusal = i64;
    type Effect = Never;
    const STATE: payment::Column = payment::Column::State;

    fn occurrence(&self, event: &PaymentEvent) -> Option<String> {
        match event {
            PaymentEvent::Refund { id, .. } => id.clone(),
            PaymentEvent::Chargeback { id, .. } => Some(id.clone()),
            _ => None,
        }
    }

    fn decide(
        &self,
        row: &mut payment::Model,
        event: &PaymentEvent,
        _: Time,
    ) -> Result<Step<Self>, i64> {
        let (PaymentEvent::Refund { cents, .. } | PaymentEvent::Chargeback { cents, .. }) = event
        else {
            return Ok(Step::new());
        };
        if *cents > row.cents {
            return Err(row.cents);
        }
        row.cents -= cents;
        Ok(Step::to(if row.cents == 0 {
            PaymentState::Refunded
        } else {
            PaymentState::PartlyRefunded
        }))
    }

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<i64>> {
        let (PaymentEvent::Capture(then), id) = (change.event, change.row.id) else {
            return Ok(());
        };
        let stored = payment::Entity::find_by_id(id).one(tx).await?;
        assert_eq!(
            stored.as_ref(),
            Some(change.row),
            "`apply` sees its own transition"
        );
        let pay = tx.fire::<Orders>(id, pay(id));
        match then {
            Then::PayOrder => _ = pay.await?,
            Then::PayOrderIfThere => _ = pay.accept_unspent().await?,
            Then::InsistOnPaying => _ = pay.await?.applied()?,
            Then::PayThenRefuse => {
                return pay
                    .await?
                    .applied()
                    .map_err(Abort::from)
                    .and(Err(Abort::Refuse(-1)));
            }
            Then::PayThenPanic => panic!("after {:?}", pay.await),
            Then::Reenter => _ = tx.fire::<Self>(id, refund(1)).key("nested", id).await?,
            Then::FailPayment(other) => {
                _ = tx
                    .fire::<Self>(*other, PaymentEvent::Fail)
                    .accept_refusal()
                    .await?
            }
            Then::Sql(sql) => {
                _ = tx
                    .execute_raw(sea_orm::Statement::from_string(
                        tx.get_database_backend(),
                        sql,
                    ))
                    .await?
            }
            Then::SwallowSql(sql) => _ = tx.execute_unprepared(sql).await,
        }
        Ok(())
    }
}

/// Documents whose commands act for anyone, unless a test names an owner.
pub struct ForAnyone<W: Workflow>(pub Documents<W>);

impl<W: Workflow> ForAnyone<W> {
    pub fn fire(&self, id: impl Into<IdOf<W>>, event: EventOf<W>) -> Fire<'static, W, true> {
        self.0.fire(id, event).for_anyone()
    }

    pub fn force(
        &self,
        id: impl Into<IdOf<W>>,
        from: W::State,
        to: W::State,
        who: &str,
        why: &str,
    ) -> Fire<'static, W, true> {
        self.0.force(id, from, to, who, why).for_anyone()
    }
}

impl<W: Workflow> Clone for ForAnyone<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: Workflow> std::ops::Deref for ForAnyone<W> {
    type Target = Documents<W>;

    fn deref(&self) -> &Documents<W> {
        &self.0
    }
}

/// One process's view of the shop.
#[derive(Clone)]
pub struct World {
    pub flow: Flow,
    pub orders: ForAnyone<Orders>,
    pub payments: Documents<Payments>,
}

pub fn new_order(id: i64) -> order::ActiveModel {
    order::ActiveModel {
        id: Set(id),
        tenant: Set(1),
        deleted: Set(false),
        notes: Set(String::new()),
        ..Default::default()
    }
}

impl World {
    pub async fn new(db: &Db) -> Self {
        db.create_table(order::Entity).await;
        db.create_table(payment::Entity).await;
        Self::on(db.flow.clone())
    }

    pub fn on(flow: Flow) -> Self {
        let (orders, payments) = (
            flow.register(Orders::default()).unwrap(),
            flow.register(Payments).unwrap(),
        );
        Self {
            flow,
            orders: ForAnyone(orders),
            payments,
        }
    }

    /// Separate engines and pools, so that their commands really race in the database.
    pub async fn processes(db: &Db, count: usize) -> Vec<Self> {
        let flows = futures_util::future::join_all((0..count).map(|_| db.process())).await;
        flows.into_iter().map(Self::on).collect()
    }

    /// Inserts rows as other code would: with no history and no timer.
    pub async fn insert_orders(&self, ids: impl IntoIterator<Item = i64>, state: OrderState) {
        let row = |id| order::ActiveModel {
            state: Set(state),
            version: Set(0),
            ..new_order(id)
        };
        let rows: Vec<_> = ids.into_iter().map(row).collect();
        for chunk in rows.chunks(1000) {
            order::Entity::insert_many(chunk.to_vec())
                .exec_without_returning(&own_sql(&self.flow))
                .await
                .unwrap();
        }
    }

    pub async fn create_orders(&self, ids: impl IntoIterator<Item = i64>) {
        let ids: Vec<_> = ids.into_iter().collect();
        let create = async move |tx: &Tx| {
            for id in ids {
                tx.create::<Orders>(new_order(id)).await?;
            }
            Ok::<_, onceflow::Error>(())
        };
        self.flow.transaction(create).await.unwrap();
    }

    /// Each for 100 cents.
    pub async fn insert_payments(&self, ids: impl IntoIterator<Item = i64>, state: PaymentState) {
        let row = |id| payment::ActiveModel {
            id: Set(id),
            state: Set(state),
            cents: Set(100),
        };
        payment::Entity::insert_many(ids.into_iter().map(row))
            .exec_without_returning(&own_sql(&self.flow))
            .await
            .unwrap();
    }

    pub async fn order(&self, id: i64) -> order::Model {
        order::Entity::find_by_id(id)
            .one(&own_sql(&self.flow))
            .await
            .unwrap()
            .unwrap()
    }

    pub async fn payment(&self, id: i64) -> payment::Model {
        payment::Entity::find_by_id(id)
            .one(&own_sql(&self.flow))
            .await
            .unwrap()
            .unwrap()
    }

    pub async fn events(&self, id: i64) -> Vec<String> {
        let history = self.orders.history(id).await.unwrap();
        history
            .into_iter()
            .filter_map(|transition| transition.event)
            .collect()
    }

    pub async fn effects(&self, id: i64) -> Vec<Effect> {
        let effects = self.orders.effects(id).await.unwrap();
        effects.into_iter().map(|emitted| emitted.effect).collect()
    }

    pub async fn emit(&self, id: i64, effects: impl IntoIterator<Item = Effect> + Clone) {
        let emit = async move |tx: &Tx| {
            for effect in effects {
                tx.emit::<Orders>(id, effect).await?;
            }
            Ok::<_, onceflow::Error>(())
        };
        self.flow.transaction(emit).await.unwrap();
    }
}

pub async fn kind<S: Copy, R>(
    command: impl IntoFuture<Output = onceflow::Result<Outcome<S, R>>>,
) -> OutcomeKind {
    command.await.unwrap().kind()
}

/// Sends them at once, and sorts what became of them.
pub async fn race<S: Copy, R>(
    commands: impl IntoIterator<Item = impl IntoFuture<Output = onceflow::Result<Outcome<S, R>>>>,
) -> Vec<OutcomeKind> {
    let mut kinds = futures_util::future::join_all(commands.into_iter().map(kind)).await;
    kinds.sort();
    kinds
}

/// Waits for something that another task or the database does by itself.
pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..6_000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never happened");
}

macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(, $text:expr)?) => {
        match $result {
            Err(error @ $pattern) => {
                let _message = error.to_string();
                $(assert!(_message.contains($text), "{_message}");)?
            }
            other => panic!("expected {}, not {:?}", stringify!($pattern), other.map(drop)),
        }
    };
}
pub(crate) use assert_fails;
