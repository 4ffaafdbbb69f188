//! Checks the orders: their stock, their links, and what became of each fact.

use std::collections::{BTreeMap, HashMap, HashSet};

use sea_orm::{DatabaseConnection, DbBackend};

use super::{Transitions, count, rows};
use crate::client::{Answer, Told};
use crate::wire::{Act, Kind, Request};
use crate::{Result, market};

const EDGES: [[&str; 3]; 6] = [
    ["", "", "draft"],
    ["confirm", "draft", "open"],
    ["pay", "open", "open"],
    ["pay", "open", "paid"],
    ["cancel", "draft", "cancelled"],
    ["cancel", "open", "cancelled"],
];

/// A column of bytes from outside, which PostgreSQL would show as hex.
fn exact(db: &DatabaseConnection, column: &str) -> String {
    match db.get_database_backend() {
        DbBackend::Postgres => format!("convert_from({column}, 'UTF8')"),
        _ => column.into(),
    }
}

#[derive(Default)]
pub struct Orders {
    /// Each order's state, and the sum of the facts that it took.
    rows: HashMap<i64, (String, u64)>,
    invoices: HashSet<i64>,
    receipts: HashSet<u64>,
    /// Why each fact is listed for a person, once for each time that it is.
    listed: HashMap<u64, Vec<String>>,
    pub problems: Vec<String>,
    /// How often each thing happened, which shows what the run has covered.
    pub tally: BTreeMap<String, u64>,
}

impl Orders {
    pub async fn read(&mut self, db: &DatabaseConnection) -> Result<()> {
        self.check_stock(db).await?;
        let mut ends = self.follow_histories(db).await?;
        for [id, state, paid] in rows(db, ["id", "state", "paid"], "orders").await? {
            match ends.remove(&id) {
                Some(end) if end == state => {}
                None if ["paid", "cancelled"].contains(&&*state) => self.note("orders pruned"),
                end => self.problems.push(format!(
                    "order {id} is {state}, and its history ends in {end:?}"
                )),
            }
            self.rows.insert(id.parse()?, (state, paid.parse()?));
        }
        let strays = ends
            .keys()
            .map(|id| format!("order {id} has a history and no row"));
        self.problems.extend(strays);

        let invoices = rows(db, ["id"], "invoices").await?;
        if count(db, "onceflow_history WHERE workflow = 'invoice'").await? != invoices.len() {
            self.problems
                .push("the invoices and their history disagree".into());
        }
        for [id] in invoices {
            self.invoices.insert(id.parse()?);
        }
        for [n] in rows(
            db,
            [&exact(db, "seq")],
            "onceflow_receipts WHERE source = 'market'",
        )
        .await?
        {
            self.receipts.insert(n.parse()?);
        }
        for [fact, why] in rows(db, [&exact(db, "occurrence"), "why"], "onceflow_unsettled").await?
        {
            match fact.parse() {
                Ok(fact) => self.listed.entry(fact).or_default().push(why),
                Err(_) => self
                    .problems
                    .push(format!("a command that is not a fact is listed: {why}")),
            }
        }
        Ok(())
    }

    async fn check_stock(&mut self, db: &DatabaseConnection) -> Result<()> {
        let held = "(SELECT COALESCE(SUM(quantity), 0) FROM orders WHERE product = products.id AND state <> 'cancelled')";
        for [id, stock, held, supplied] in
            rows(db, ["id", "stock", held, "supplied"], "products").await?
        {
            let (stock, held, supplied): (i64, i64, i64) =
                (stock.parse()?, held.parse()?, supplied.parse()?);
            if stock < 0 || stock + held != supplied {
                self.problems.push(format!(
                    "of {supplied} of product {id}, orders hold {held} and the stock is {stock}"
                ));
            }
        }
        Ok(())
    }

    /// The state in which each order's history ends, unless it was pruned.
    async fn follow_histories(
        &mut self,
        db: &DatabaseConnection,
    ) -> Result<HashMap<String, String>> {
        let columns = ["document", "event", "from_state", "to_state"];
        let history = "onceflow_history WHERE workflow = 'order' ORDER BY workflow, document, id";
        let mut ends = HashMap::<_, String>::new();
        for [id, event, from, to] in rows(db, columns, history).await? {
            let state = ends.entry(id.clone()).or_default();
            if *state != from || !EDGES.contains(&[&event, &from, &to]) {
                self.problems.push(format!(
                    "order {id} was {state:?}, and went from {from:?} to {to} by {event:?}"
                ));
            }
            *state = to;
        }
        Ok(ends)
    }

    fn note(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    /// Returns the amounts that links must have deposited.
    pub fn check(&mut self, told: &Told, transitions: &Transitions) -> Vec<u64> {
        let (mut deposits, mut facts) = (Vec::new(), BTreeMap::new());
        let times = |amount| transitions.get(&amount).map_or(0, Vec::len);
        for (request, answers) in &told.requests {
            let Kind::Order { order, act } = request.kind else {
                continue;
            };
            let outcome = self.settled(request, answers);
            let state = self.rows.get(&order).map(|(state, _)| &**state);
            let is_true = match (act, outcome) {
                (Act::Place, Some("applied" | "refused")) => {
                    let is_placed = outcome == Some("applied");
                    deposits.extend(is_placed.then_some(request.n));
                    (
                        state.is_some(),
                        self.invoices.contains(&order),
                        times(request.n),
                    ) == (is_placed, is_placed, usize::from(is_placed))
                }
                (Act::Confirm, Some("applied")) => !matches!(state, None | Some("draft")),
                (Act::Cancel, Some("applied")) => state == Some("cancelled"),
                (Act::Confirm, Some("too_late")) => state == Some("cancelled"),
                (Act::Cancel, Some("too_late")) => state == Some("paid"),
                (Act::Hide | Act::Show, Some("applied"))
                | (Act::Confirm | Act::Cancel | Act::Pay { .. }, None) => true,
                (Act::Pay { fact }, Some("applied" | "already_done")) => times(fact) > 0,
                (Act::Pay { fact }, Some("too_late" | "refused")) => times(fact) == 0,
                _ => false,
            };
            if !is_true {
                self.problems.push(format!(
                    "{request:?} was told {answers:?}, and its order is {state:?}"
                ));
            }
            match (act, answers.first()) {
                (Act::Pay { fact }, first) => {
                    facts.insert(fact, order);
                    self.note(format!(
                        "reports {}",
                        first.map_or("unanswered", |answer| &answer.0)
                    ));
                }
                (Act::Place, Some((outcome, _))) => self.note(format!("orders {outcome}")),
                _ => {}
            }
        }

        let mut paid = HashMap::<_, u64>::new();
        for (fact, order) in facts {
            self.check_fact(
                fact,
                times(fact),
                told.refunds.get(&fact).map_or(0, |ids| ids.len()),
            );
            if times(fact) > 0 {
                deposits.push(fact);
                *paid.entry(order).or_default() += fact;
            }
        }
        for (order, (_, stored)) in &self.rows {
            let applied = paid.remove(order).unwrap_or(0);
            if *stored != applied {
                self.problems.push(format!(
                    "order {order} has taken {stored}, and has deposited {applied}"
                ));
            }
        }
        let strays = paid
            .keys()
            .map(|order| format!("order {order} has deposited, and has no row"));
        self.problems.extend(strays);
        deposits
    }

    /// The outcome that spent the request's key. Those that do not may differ from try to try.
    fn settled<'a>(&mut self, request: &Request, answers: &'a [Answer]) -> Option<&'a str> {
        let outcomes = answers.iter().map(|(outcome, _)| &**outcome);
        let mut spent = outcomes.filter(|outcome| !["too_early", "not_found"].contains(outcome));
        let outcome = spent.next();
        if answers.is_empty() || spent.next().is_some() {
            self.problems
                .push(format!("{request:?} had the answers {answers:?}"));
        } else if outcome.is_some() && !self.receipts.contains(&request.n) {
            self.problems.push(format!(
                "{request:?} was told {answers:?}, and has no receipt"
            ));
        }
        outcome
    }

    fn check_fact(&mut self, fact: u64, applied: usize, refunds: usize) {
        let listed = self.listed.remove(&fact).unwrap_or_default();
        let listed: Vec<_> = listed.iter().map(String::as_str).collect();
        let end = match (applied, refunds, &listed[..]) {
            (1, 0, []) if !market::is_refused(fact) => "applied",
            (0, 1, []) if !market::has_no_compensation(fact) => "compensated",
            (0, 0, ["no_compensation"]) if market::has_no_compensation(fact) => "listed",
            (0, 0, ["no_document"]) => "listed with no document",
            _ => {
                let fate = format!(
                    "applied {applied} times, refunded {refunds} times, and listed for {listed:?}"
                );
                return self.problems.push(format!("fact {fact} was {fate}"));
            }
        };
        self.note(format!("facts {end}"));
    }
}
