//! What can happen to a bill, and how often.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

use super::BILLS;
use crate::facts::bills::{BillEvent, BillState};

/// For each bill.
pub const PAYMENTS: usize = 6;

#[derive(Clone, Debug)]
pub enum Act {
    /// One of the bill's payments, under each of these keys at once.
    Report(usize, Vec<Option<u64>>),
    Create,
    Fire(BillEvent),
    Force(BillState),
    SoftDelete,
    Filter,
    Restore,
    Delete,
    Work,
    /// This many hours, with the workers down.
    Wait(u32),
    Prune,
    Restart,
    Resolve,
}

#[derive(Debug)]
pub struct Story {
    /// The payments' amounts. A bill is for 100.
    pub cents: Vec<i64>,
    /// Each with the index of its bill.
    pub acts: Vec<(usize, Act)>,
}

fn act() -> impl Strategy<Value = Act> {
    use {BillEvent::*, BillState::*};
    // Few keys, so that they repeat.
    let keys = vec(weighted(0.8, 0..3_u64), 1..3);
    prop_oneof![
        36 => (0..PAYMENTS, keys).prop_map(|(payment, keys)| Act::Report(payment, keys)),
        4 => Just(Act::Create),
        8 => Just(Act::Fire(Issue)),
        10 => select(vec![Cancel, Reopen, Close, Void]).prop_map(Act::Fire),
        4 => select(vec![Draft, Open, Paid, Cancelled, Closed, Voided]).prop_map(Act::Force),
        3 => Just(Act::SoftDelete),
        3 => Just(Act::Filter),
        8 => Just(Act::Restore),
        1 => Just(Act::Delete),
        8 => Just(Act::Work),
        4 => select(vec![1, 25, 49, 73]).prop_map(Act::Wait),
        4 => Just(Act::Prune),
        2 => Just(Act::Restart),
        2 => Just(Act::Resolve),
    ]
}

pub fn story() -> impl Strategy<Value = Story> {
    let bills = 0..BILLS as usize;
    let cents = vec(select(vec![20, 30, 50, 50, 100, 130]), PAYMENTS);
    // Left to chance, most bills would be missing for most of their story.
    let opening = select(vec![
        vec![],
        vec![Act::Create],
        vec![Act::Create, Act::Fire(BillEvent::Issue)],
        vec![Act::Create, Act::Fire(BillEvent::Issue)],
    ]);
    let openings = vec(opening, bills.len());
    (cents, openings, vec((bills, act()), 30..60)).prop_map(|(cents, openings, rest)| {
        let of_bill =
            |(bill, acts): (usize, Vec<Act>)| acts.into_iter().map(move |act| (bill, act));
        let openings = openings.into_iter().enumerate().flat_map(of_bill);
        Story {
            cents,
            acts: openings.chain(rest).collect(),
        }
    })
}
