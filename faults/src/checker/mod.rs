//! Compares what callers were told with what is stored. It uses plain SQL, and nothing of onceflow's.

mod orders;

use std::collections::{BTreeMap, HashMap, HashSet};

use sea_orm::{ConnectionTrait, Database, DatabaseConnection, DbBackend, Statement};

use crate::Result;
use crate::client::Told;
use crate::wire::Kind;

const EDGES: [[&str; 3]; 4] = [
    ["deposit", "open", "open"],
    ["deposit", "held", "held"],
    ["hold", "open", "held"],
    ["release", "held", "open"],
];

async fn rows<const N: usize>(
    db: &DatabaseConnection,
    columns: [&str; N],
    from: &str,
) -> Result<Vec<[String; N]>> {
    let backend = db.get_database_backend();
    let text = if backend == DbBackend::MySql {
        "CHAR"
    } else {
        "TEXT"
    };
    let list: Vec<_> = columns
        .iter()
        .enumerate()
        .map(|(at, column)| format!("CAST({column} AS {text}) AS c{at}"))
        .collect();
    let rows = db
        .query_all_raw(Statement::from_string(
            backend,
            format!("SELECT {} FROM {from}", list.join(", ")),
        ))
        .await?;
    let read = |row: &sea_orm::QueryResult| {
        std::array::from_fn(|at| row.try_get_by_index(at).unwrap_or_default())
    };
    Ok(rows.iter().map(read).collect())
}

async fn count(db: &DatabaseConnection, from: &str) -> Result<usize> {
    Ok(rows(db, ["COUNT(*)"], from).await?[0][0].parse()?)
}

pub async fn nothing_is_due(shards: &[String]) -> Result<bool> {
    let mut due = 0;
    for url in shards {
        due += count(&Database::connect(url).await?, "onceflow_due").await?;
    }
    Ok(due == 0)
}

/// For each `n` in the accounts' history: its account, and the version that it made.
type Transitions = HashMap<u64, Vec<(i64, i64)>>;

#[derive(Default)]
struct Stored {
    transitions: Transitions,
    orders: orders::Orders,
    captured: HashSet<u64>,
    receipts: usize,
    counted: usize,
    delivered: usize,
    problems: Vec<String>,
}

impl Stored {
    async fn read(&mut self, db: &DatabaseConnection) -> Result<()> {
        let columns = ["document", "event", "from_state", "to_state", "data"];
        let mut accounts = HashMap::new();
        for [id, event, from, to, data] in rows(
            db,
            columns,
            "onceflow_history WHERE workflow = 'account' ORDER BY workflow, document, id",
        )
        .await?
        {
            let (state, version, cents) =
                accounts
                    .entry(id.clone())
                    .or_insert(("open".to_owned(), 0, 0));
            if *state != from || !EDGES.contains(&[&event, &from, &to]) {
                self.problems.push(format!(
                    "account {id} was {state}, and went from {from} to {to} by {event}"
                ));
            }
            (*state, *version) = (to, *version + 1);
            if let Ok(n) = data.parse::<u64>() {
                self.transitions
                    .entry(n)
                    .or_default()
                    .push((id.parse()?, *version));
                *cents += if event == "deposit" { n } else { 0 };
            }
        }
        for [id, state, version, cents] in
            rows(db, ["id", "state", "version", "cents"], "accounts").await?
        {
            let (row, history) = (
                (state, version.parse()?, cents.parse()?),
                accounts.remove(&id),
            );
            if row != history.clone().unwrap_or(("open".into(), 0, 0)) || row.0 != "open" {
                self.problems.push(format!("account {id} is {row:?}; it should be open, and its history leads to {history:?}"));
            }
        }
        let captured = rows(db, ["id"], "payments").await?;
        if count(db, "onceflow_history WHERE workflow = 'payment'").await? != 2 * captured.len() {
            self.problems
                .push("the payments and their history disagree".into());
        }
        self.captured
            .extend(captured.iter().filter_map(|[id]| id.parse::<u64>().ok()));
        for left in [
            "payments WHERE state <> 'captured'",
            "onceflow_outbox",
            "onceflow_due",
            "onceflow_parked",
            "onceflow_receipts WHERE result = ''",
        ] {
            self.problems
                .extend((count(db, left).await? > 0).then(|| format!("rows are left in {left}")));
        }
        self.receipts += count(db, "onceflow_receipts WHERE source <> 'market'").await?;
        self.delivered += count(db, "onceflow_delivered").await?;
        self.counted += rows(db, ["total"], "counter").await?[0][0].parse::<usize>()?;
        self.orders.read(db).await
    }
}

/// Returns the violations, and a tally of what happened to orders and facts.
pub async fn check(shards: &[String], told: &Told) -> Result<(Vec<String>, BTreeMap<String, u64>)> {
    let mut stored = Stored::default();
    for url in shards {
        stored.read(&Database::connect(url).await?).await?;
    }
    let mut problems = stored.problems;
    let mut deposits = stored.orders.check(told, &stored.transitions);
    problems.append(&mut stored.orders.problems);
    let to_accounts =
        (told.requests.iter()).filter(|(request, _)| !matches!(request.kind, Kind::Order { .. }));
    for (request, answers) in to_accounts.clone() {
        let [(outcome, version)] = &answers[..] else {
            problems.push(format!("{request:?} had the answers {answers:?}"));
            continue;
        };
        let transitions = stored
            .transitions
            .get(&request.n)
            .map_or(&[][..], Vec::as_slice);
        let is_true = match (request.kind, &**outcome, transitions) {
            (Kind::Deposit | Kind::Hold, "applied", [only]) => {
                Some(*only) == version.map(|version| (request.account, version))
            }
            (Kind::Pay, "applied", [only]) => {
                only.0 == request.account && stored.captured.contains(&request.n)
            }
            (Kind::Hold, "already_done", []) | (Kind::Count, "applied", []) => true,
            _ => false,
        };
        if !is_true {
            problems.push(format!(
                "{request:?} was told {answers:?}, and the history has {transitions:?}"
            ));
        }
        deposits.extend(matches!(request.kind, Kind::Deposit | Kind::Pay).then_some(request.n));
    }
    let effects: HashSet<_> = deposits.into_iter().filter(|n| n % 10 == 0).collect();
    for n in effects
        .iter()
        .chain(told.effects.keys().filter(|n| !effects.contains(n)))
    {
        let expected = usize::from(effects.contains(n));
        let ids = told.effects.get(n).map_or(0, |ids| ids.len());
        if ids != expected {
            problems.push(format!(
                "deposit {n} should have {expected} effects, and {ids} arrived"
            ));
        }
    }
    let sent = |kind| {
        told.requests
            .iter()
            .filter(|(request, _)| request.kind == kind)
            .count()
    };
    let totals = [
        (
            "receipts",
            stored.receipts,
            to_accounts.count() + sent(Kind::Pay),
        ),
        (
            "delivered effects",
            stored.delivered,
            effects.len() + told.refunds.len(),
        ),
        ("counts under the lock", stored.counted, sent(Kind::Count)),
    ];
    let wrong = totals
        .into_iter()
        .filter(|(_, stored, expected)| stored != expected);
    problems.extend(
        wrong.map(|(what, stored, expected)| format!("{stored} {what} are stored, not {expected}")),
    );
    Ok((problems, stored.orders.tally))
}
