//! A whole checkout: four requests, each with a key of its own, that take an order from placed to
//! shipped.

mod applied;
mod by_hand;
mod http;
mod linked;
mod tables;

use std::sync::Arc;

use futures_util::FutureExt;
use onceflow::Key;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use tables::create_tables;

use crate::commands::random_key;
use crate::compare::{Call, Workload};
use crate::{Database, Result, Scenario};

const PRODUCTS: u128 = 1000;
const CUSTOMERS: u128 = 100_000;
const PRICE_CENTS: i64 = 4200;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Request {
    /// Creates the order with its timer, and takes one from the product's stock.
    Place { customer: Uuid, product: Uuid },
    /// Creates the payment, with an effect.
    StartPaying { order: Uuid },
    /// Moves the payment, which pays the order: an occurrence, the timer disarmed, and an effect.
    /// The order is named so that the baseline need read nothing.
    Capture { payment: Uuid, order: Uuid },
    /// Moves the order, with an effect.
    Ship { order: Uuid },
}

/// One way to write the checkout.
trait Shop: Send + Sync + 'static {
    /// Returns the id of the document that it created or moved.
    fn serve(&self, key: Key, request: Request) -> impl Future<Output = Result<Uuid>> + Send;
}

/// One order, of any of the first `products`.
fn call(shop: impl Shop, products: u128) -> Call {
    let shop = Arc::new(shop);
    Arc::new(move || {
        let shop = shop.clone();
        async move {
            let send = |request| shop.serve(("bench", random_key()).into(), request);
            let [customer, product] =
                [CUSTOMERS, products].map(|count| Uuid::from_u128(fastrand::u128(1..=count)));
            let order = send(Request::Place { customer, product }).await?;
            let payment = send(Request::StartPaying { order }).await?;
            send(Request::Capture { payment, order }).await?;
            send(Request::Ship { order }).await.map(drop)
        }
        .boxed()
    })
}

pub async fn workload(database: &Database, scenario: Scenario) -> Result<Workload> {
    let (flow, products) = (
        &database.flow,
        if scenario == Scenario::FlashSale {
            1
        } else {
            PRODUCTS
        },
    );
    let by_hand = by_hand::ByHand::new(flow.db()).await?;
    let calls = match scenario {
        Scenario::CheckoutHttp => {
            let ours = http::passing_keys(flow, linked::Linked::new(flow)?).await?;
            [
                call(ours, products),
                call(http::reading_keys(by_hand).await?, products),
            ]
        }
        Scenario::CheckoutApply => [
            call(applied::Applied::new(flow)?, products),
            call(by_hand, products),
        ],
        _ => [
            call(linked::Linked::new(flow)?, products),
            call(by_hand, products),
        ],
    };
    let growth = vec![
        ("COUNT(*)", "orders", 1),
        ("COUNT(payment_id)", "orders WHERE state = 'shipped'", 1),
        ("COUNT(*)", "payments WHERE state = 'captured'", 1),
        ("SUM(stock)", "products", -1),
        ("COUNT(*)", "onceflow_receipts", 4),
        ("COUNT(*)", "onceflow_history WHERE workflow = 'order'", 3),
        ("COUNT(*)", "onceflow_history WHERE workflow = 'payment'", 2),
        ("COUNT(*)", "onceflow_occurrences", 1),
        ("COUNT(*)", "onceflow_outbox", 3),
        // The order's effects and the payment's. Its timer has gone.
        ("COUNT(*)", "onceflow_due", 2),
        ("SUM(pending)", "onceflow_due", 3),
    ];
    Ok(Workload { calls, growth })
}

/// What the audit trigger adds to a workload's `growth`: a row for each state of an order.
pub const AUDITED: (&str, &str, i64) = ("COUNT(*)", "order_audit", 3);
