//! The lines of JSON between the client and a worker.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// A repeatable transition, in a batch.
    Deposit,
    /// Enters a state that only a timer leaves.
    Hold,
    /// `once`: creates a payment and captures it, and its `apply` deposits.
    Pay,
    /// An unguarded read and write, kept apart from others by a fenced Redis lock.
    Count,
    /// Something for an order, which belongs to the request's account.
    Order { order: i64, act: Act },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Act {
    /// A keyed create, whose links deposit, create an invoice and take from a limited stock.
    Place,
    /// Makes payments legal.
    Confirm,
    /// Gives the stock back.
    Cancel,
    /// Plain SQL, which makes the order invisible to commands.
    Hide,
    Show,
    /// Reports a fact. Several requests may report the same one.
    Pay {
        fact: u64,
    },
}

/// `n` is the key, and is also in the event's data, where the checker finds it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Request {
    pub n: u64,
    pub kind: Kind,
    pub account: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The outcome's name, and the account's version with it.
    Answer {
        n: u64,
        outcome: String,
        version: Option<i64>,
    },
    Error {
        n: u64,
        name: String,
        message: String,
        is_retryable: bool,
    },
    Effect {
        n: u64,
        id: String,
    },
    Refund {
        fact: u64,
        id: String,
    },
}
