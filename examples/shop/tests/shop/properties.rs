//! The workflows and their effects under `onceflow::testing`: repeats, races, crashes and timeouts.

use onceflow::testing::{
    Check, Fallible, InMemory, Outside, World, proptest::prelude::*, unit_events,
};
use onceflow::{Abort, Failure, Tx};
use sea_orm::{EntityTrait, IntoActiveModel, Set};
use shop::domain::order::{self, OrderEvent, OrderState, Orders};
use shop::domain::payment::{self, PaymentEvent, PaymentState, Payments};
use shop::domain::refund::Refunds;
use shop::domain::{Refusal, product};
use shop::provider::{News, Provider, Transfer};
use shop::{Shop, Timeouts, audit};
use uuid::Uuid;

const ORDER: Uuid = Uuid::from_u128(1);
const CUSTOMER: Uuid = Uuid::from_u128(2);
const TOTAL: i64 = 100;
/// The provider declines a refund of this much.
const UNLUCKY: i64 = 13;

struct Recorder(Outside);

#[async_trait::async_trait]
impl Provider for Recorder {
    async fn charge(&self, key: Uuid, transfer: Transfer) -> Result<bool, Failure> {
        self.0.send_once(key, transfer.amount_cents).await;
        Ok(true)
    }

    async fn refund(
        &self,
        key: Uuid,
        _: Uuid,
        Transfer { amount_cents, .. }: Transfer,
    ) -> Result<bool, Failure> {
        if amount_cents != UNLUCKY {
            self.0.send_once(key, -amount_cents).await;
        }
        Ok(amount_cents != UNLUCKY)
    }

    async fn news_of(&self, _: Uuid) -> anyhow::Result<Option<News>> {
        Ok(None)
    }
}

fn the_order() -> order::Model {
    order::Model {
        id: ORDER,
        state: OrderState::Created,
        customer_id: CUSTOMER,
        product_id: "tea".into(),
        quantity: 1,
        total_cents: TOTAL,
        payment_id: None,
    }
}

fn attempt(number: u128) -> payment::Model {
    payment::Model {
        id: Uuid::from_u128(number * 1000),
        state: PaymentState::Pending,
        order_id: ORDER,
        amount_cents: TOTAL,
        refundable_cents: 0,
        refunded_cents: 0,
    }
}

/// What the provider and the staff can send to an attempt.
fn payment_events(attempt: u128) -> impl Strategy<Value = PaymentEvent> + Clone {
    use PaymentEvent::{Authorize, Capture, Fail, Refund};
    let refund = (
        1..1000_u128,
        prop::sample::select(&[UNLUCKY, UNLUCKY, 40, 60, TOTAL][..]),
    );
    let refund = refund.prop_map(move |(number, cents)| Refund {
        refund_id: Uuid::from_u128(attempt * 1000 + number),
        cents: Some(cents),
    });
    prop_oneof![Just(Authorize), Just(Capture), Just(Fail), refund]
}

async fn place(world: &World<Shop>, key: String, quantity: i64) -> Fallible<Uuid> {
    let place = async |tx: &Tx| {
        let order = order::place(tx, CUSTOMER, "tea", quantity).await?;
        Ok(payment::start(tx, &order).await?.order_id)
    };
    match world.flow().once(("web", key), &quantity, place).await {
        Ok(order) => Ok(order.value),
        // As with a 422, the key stays free.
        Err(Abort::Refuse(refusal)) => Err(Box::<Refusal>::new(refusal)),
        Err(Abort::Fail(error)) => Err(error.into()),
    }
}

/// The whole shop, with one order that has two attempts under way.
fn the_shop() -> Check<Shop> {
    Check::app(async |flow, _| Ok(Shop::new(flow.clone(), Timeouts::default())?))
        .schema(async |db| {
            Ok(onceflow::migrations::run_exclusively::<shop::schema::Migrator>(db).await?)
        })
        .given(async |world| {
            let tea = product::ActiveModel {
                id: Set("tea".into()),
                sku: Set("tea".into()),
                price_cents: Set(TOTAL),
                stock: Set(4),
                supplied: Set(4),
            };
            Ok(product::Entity::insert(tea)
                .exec(world.db())
                .await
                .map(drop)?)
        })
        // Only a capture pays an order.
        .document::<Orders>(the_order().into_active_model(), unit_events::<OrderState>())
        .document::<Payments>(attempt(1).into_active_model(), payment_events(1))
        .document::<Payments>(attempt(2).into_active_model(), payment_events(2))
        .watch::<Refunds>()
        .requests("place", 1..3_i64, place)
        .workers(|world| {
            Ok(shop::effects::workers(
                world.app(),
                Recorder(world.outside().clone()),
            ))
        })
        .finally(
            "the audit passes, and agrees with the provider",
            async |world| {
                let report = audit::check(world.app(), None).await?;
                // The one excuse: what the provider would not take back waits for the staff.
                let owed = Shop::owed().all(world.db()).await?;
                if report.faults.len() != owed.len() {
                    return Err(report.to_string().into());
                }
                let transfers = world
                    .outside()
                    .received()
                    .into_iter()
                    .map(|cents| cents.parse::<i128>().unwrap());
                Ok(report.refunded_cents == -transfers.filter(|&cents| cents < 0).sum::<i128>())
            },
        )
        .finally(
            "the shop keeps the price of a live order at most",
            async |world| {
                let mut kept = 0;
                for number in [1, 2] {
                    kept += world
                        .row::<Payments>(attempt(number).id)
                        .await?
                        .refundable_cents;
                }
                let order = world.row::<Orders>(ORDER).await?;
                let is_live = ![OrderState::Created, OrderState::Cancelled].contains(&order.state);
                let owed = Shop::owed().all(world.db()).await?;
                let owed: i64 = owed.iter().map(|payment| payment.refundable_cents).sum();
                Ok(kept - owed <= if is_live { TOTAL } else { 0 })
            },
        )
        .max_commands(12)
        .cases(8)
}

#[tokio::test]
async fn money_and_stock_balance_on_sqlite() {
    println!("{}", the_shop().run().await);
}

#[tokio::test]
#[ignore = "needs ONCEFLOW_POSTGRES_URL"]
async fn money_and_stock_balance_on_postgres() {
    the_shop()
        .database(crate::support::env("ONCEFLOW_POSTGRES_URL"))
        .run()
        .await;
}

#[tokio::test]
#[ignore = "needs ONCEFLOW_MYSQL_URL"]
async fn money_and_stock_balance_on_mysql() {
    the_shop()
        .database(crate::support::env("ONCEFLOW_MYSQL_URL"))
        .run()
        .await;
}

#[test]
fn an_order_takes_each_event_once_on_every_edge() {
    let pay = (1..4_u128).prop_map(|number| OrderEvent::Pay {
        payment_id: attempt(number).id,
    });
    let orders = Orders {
        unpaid_after: Timeouts::default().unpaid_after,
    };
    let events = prop_oneof![pay, unit_events::<OrderState>()];
    InMemory::new(orders, the_order(), events)
        .every_edge()
        .run();
}

#[test]
fn a_payment_takes_each_event_once_on_every_edge() {
    use PaymentEvent::{Poll, RefundFailed, RefundSucceeded};
    let refund = (1..1000_u128).prop_map(Uuid::from_u128);
    let failed = refund.clone().prop_map(|refund_id| RefundFailed {
        refund_id,
        cents: UNLUCKY,
    });
    let succeeded = (refund, prop_oneof![Just(40), Just(TOTAL)]);
    let succeeded = succeeded.prop_map(|(refund_id, cents)| RefundSucceeded { refund_id, cents });
    let payments = Payments {
        poll_after: Timeouts::default().poll_after,
    };
    let events = prop_oneof![payment_events(1), Just(Poll), failed, succeeded];
    InMemory::new(payments, attempt(1), events)
        .every_edge()
        .run();
}
