//! The business: what an order, a payment and a refund may do, and what follows from it.

pub mod customer;
pub mod message;
pub mod order;
pub mod payment;
pub mod product;
pub mod refund;
pub mod staff;

use serde::{Deserialize, Serialize};

/// Why the shop says no.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("sku: there is no such product")]
    UnknownProduct,
    #[error("quantity: there are not that many in stock")]
    OutOfStock,
    #[error("the order is no longer waiting for a payment")]
    NotPayable,
    #[error("amount_cents: only {left_cents} cents are left to refund")]
    RefundTooLarge { left_cents: i64 },
}

/// A refusal or a failure. Either way, the transaction must not commit.
pub type Result<T> = std::result::Result<T, onceflow::Abort<Refusal>>;

/// Tells a rule's refusal to create a document from a failure.
fn abort(error: onceflow::Error) -> onceflow::Abort<Refusal> {
    match error.refusal() {
        Some(refusal) => onceflow::Abort::Refuse(refusal),
        None => error.into(),
    }
}
