//! An auditor's books. They know what was sent, what the sender was told, what reached the bank
//! and what a person was shown, and nothing of how onceflow decides.

use std::collections::{BTreeMap, BTreeSet};

use onceflow::{Outcome, OutcomeKind, OutcomeOf};

use crate::facts::bills::{BillState, Bills, bill};

#[derive(Clone, Copy, Debug)]
pub struct Payment {
    pub bill: i64,
    pub id: i64,
    pub cents: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Applied,
    Returned,
    /// With the reason that was given.
    Listed(String),
}

#[derive(Debug)]
struct Entry {
    payment: Payment,
    /// The bill was open and in sight when the payment was first reported, and it fitted.
    was_payable: bool,
    told: Vec<OutcomeOf<Bills>>,
    endings: Vec<Ending>,
}

#[derive(Default)]
pub struct Books {
    entries: BTreeMap<i64, Entry>,
    created: BTreeSet<i64>,
    /// The bills that have a reason to trouble a person.
    doubtful: BTreeSet<i64>,
}

impl Books {
    pub fn is_new(&self, bill: i64) -> bool {
        !self.created.contains(&bill)
    }

    pub fn created(&mut self, bill: i64) {
        self.created.insert(bill);
    }

    pub fn forced(&mut self, bill: i64) {
        self.doubtful.insert(bill);
    }

    pub fn vanished(&mut self, bill: i64) {
        self.doubtful.insert(bill);
    }

    /// A payment may now be past its deadline with no bill.
    pub fn time_passed(&mut self) {
        let bills = self.entries.values().map(|entry| entry.payment.bill);
        self.doubtful
            .extend(bills.filter(|bill| !self.created.contains(bill)));
    }

    /// `row` is the bill as the process saw it just before.
    pub fn reported(
        &mut self,
        payment: Payment,
        row: Option<&bill::Model>,
        told: &[OutcomeOf<Bills>],
    ) {
        // An earlier payment that is still parked may rightly go first.
        let is_waiting = |entry: &Entry| {
            entry.payment.bill == payment.bill
                && entry.endings.is_empty()
                && entry.told.iter().all(Outcome::is_parked)
        };
        let fits = |row: &bill::Model| {
            row.state == BillState::Open && !row.is_deleted && payment.cents <= row.due_cents
        };
        let was_payable = row.is_some_and(fits) && !self.entries.values().any(is_waiting);
        let entry = Entry {
            payment,
            was_payable,
            told: vec![],
            endings: vec![],
        };
        self.entries
            .entry(payment.id)
            .or_insert(entry)
            .told
            .extend_from_slice(told);
    }

    pub fn ended(&mut self, payment: i64, ending: Ending) {
        let entry = self
            .entries
            .get_mut(&payment)
            .expect("only a reported payment can end");
        entry.endings.push(ending);
    }

    fn of_bill(&self, bill: i64) -> impl Iterator<Item = &Entry> {
        self.entries
            .values()
            .filter(move |entry| entry.payment.bill == bill)
    }

    pub fn payments_for(&self, bill: i64) -> Vec<Payment> {
        self.of_bill(bill).map(|entry| entry.payment).collect()
    }

    /// To be called when nothing is parked or undelivered.
    pub fn audit(&self, bill: i64, row: Option<&bill::Model>) -> Result<(), String> {
        let mut due_cents = 100;
        for entry in self.of_bill(bill) {
            entry
                .check(self.doubtful.contains(&bill))
                .map_err(|fault| format!("{fault}: {entry:?}"))?;
            if entry.endings == [Ending::Applied] {
                due_cents -= entry.payment.cents;
            }
        }
        match due_cents >= 0 && row.is_none_or(|row| row.due_cents == due_cents) {
            true => Ok(()),
            false => Err(format!("{due_cents} should be due on {row:?}")),
        }
    }

    /// Each first answer, with each ending that followed it.
    pub fn paths(&self) -> BTreeSet<String> {
        let path = |entry: &Entry| format!("{}: {:?}", entry.told[0].kind(), entry.endings[0]);
        self.entries.values().map(path).collect()
    }
}

impl Entry {
    fn check(&self, may_be_listed: bool) -> Result<(), &'static str> {
        let [ending] = &self.endings[..] else {
            return Err("it did not end exactly once");
        };
        let is_true = |outcome: &OutcomeOf<Bills>| match outcome {
            Outcome::Applied { .. } | Outcome::AlreadyDone { .. } => *ending == Ending::Applied,

            Outcome::TooLate {
                uncertain: true, ..
            } => matches!(ending, Ending::Listed(_)),
            Outcome::TooLate { .. } | Outcome::Refused { .. } => *ending != Ending::Applied,
            other => other.is_parked(),
        };
        if !self.told.iter().all(is_true) {
            return Err("its sender was misled");
        }
        let is_fresh = |outcome: &&OutcomeOf<Bills>| {
            outcome.kind() == OutcomeKind::Applied && !outcome.is_replay()
        };
        if self.told.iter().filter(is_fresh).count() > 1 {
            return Err("two senders were told that they applied it");
        }
        match ending {
            Ending::Applied => Ok(()),
            _ if self.was_payable => Err("it was turned away from an open bill"),
            Ending::Listed(_) if !may_be_listed => Err("it was listed for no reason"),
            _ => Ok(()),
        }
    }
}
