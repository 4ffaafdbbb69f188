//! The checkout's baseline: a sea-orm transaction for each step, which writes the rows that
//! onceflow does. It reads nothing, and relies on guarded updates.

use onceflow::Key;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, ExecResult};
use uuid::Uuid;

use super::tables::Effect;
use super::{PRICE_CENTS, Request, Shop};
use crate::Result;
use crate::baseline::{Baseline, Document, claim, exact, execute, now};

const UNPAID_MICROS: i64 = 30 * 60 * 1_000_000;

pub struct ByHand(Baseline);

impl ByHand {
    pub async fn new(db: &DatabaseConnection) -> Result<Self> {
        Baseline::new(db).await.map(Self)
    }
}

impl Shop for ByHand {
    async fn serve(&self, key: Key, request: Request) -> Result<Uuid> {
        let applied =
            |from, to| format!(r#"{{"outcome":"applied","from":"{from}","state":"{to}"}}"#);
        let created = |id| (id, format!(r#""{id}""#));
        let (id, result) = match request {
            Request::Place { .. } | Request::StartPaying { .. } => created(Uuid::now_v7()),
            Request::Capture { payment, .. } => (payment, applied("pending", "captured")),
            Request::Ship { order } => (order, applied("paid", "shipped")),
        };
        let content = serde_json::to_string(&request)?;

        let (txn, _turn) = self.0.begin(None).await?;
        let step = Step {
            txn: &txn,
            now: now(),
        };
        if claim(&txn, &key, &content, &result, step.now)
            .await?
            .is_some()
        {
            return Err("a new key was already spent".into());
        }
        match request {
            Request::Place { customer, product } => step.place(id, customer, product).await?,
            Request::StartPaying { order } => step.start_paying(id, order).await?,
            Request::Capture { payment, order } => step.capture(payment, order).await?,
            Request::Ship { order } => step.ship(order).await?,
        }
        txn.commit().await?;
        Ok(id)
    }
}

#[derive(Clone, Copy)]
struct Step<'a> {
    txn: &'a DatabaseTransaction,
    now: i64,
}

impl Step<'_> {
    async fn place(&self, id: Uuid, customer: Uuid, product: Uuid) -> Result<()> {
        let (Self { txn, now }, order) = (*self, self.document("order", id));
        let insert = "INSERT INTO orders VALUES (?, 'created', ?, ?, ?, NULL)";
        execute!(txn, insert, id, customer, product, PRICE_CENTS)?;
        order
            .record(txn, ["create", "", "", "", "created", "{}"])
            .await?;
        let arm = format!(
            r#"INSERT INTO onceflow_due {} VALUES ('timers:order', ?, ?, 1, '["created","expire"]', 0, 0, 0, 0, '', ?)"#,
            crate::baseline::DUE_COLUMNS
        );
        execute!(txn, &arm, order.id, now + UNPAID_MICROS, now)?;
        // Last, because the product's other buyers wait from here until COMMIT.
        let take = "UPDATE products SET stock = stock - 1 WHERE id = ? AND stock >= 1";
        changed_one(execute!(txn, take, product)?)
    }

    async fn start_paying(&self, id: Uuid, order: Uuid) -> Result<()> {
        let (txn, payment) = (self.txn, self.document("payment", id));
        let insert = "INSERT INTO payments VALUES (?, 'pending', ?, ?)";
        execute!(txn, insert, id, order, PRICE_CENTS)?;
        payment
            .record(txn, ["create", "", "", "", "pending", "{}"])
            .await?;
        self.emit(&payment, Effect::Charge { cents: PRICE_CENTS })
            .await
    }

    async fn capture(&self, payment_id: Uuid, order_id: Uuid) -> Result<()> {
        let (txn, payment) = (self.txn, self.document("payment", payment_id));
        let capture = "UPDATE payments SET state = 'captured' WHERE id = ? AND state = 'pending'";
        changed_one(execute!(txn, capture, payment_id)?)?;
        payment
            .record(txn, ["command", "capture", "", "pending", "captured", "{}"])
            .await?;

        let order = self.document("order", order_id);
        let pay =
            "UPDATE orders SET state = 'paid', payment_id = ? WHERE id = ? AND state = 'created'";
        changed_one(execute!(txn, pay, payment_id, order_id)?)?;
        let settle = "INSERT INTO onceflow_occurrences VALUES ('order', ?, ?, 'applied')";
        let occurrence = exact(txn.get_database_backend(), &payment.id);
        execute!(txn, settle, &order.id, occurrence)?;
        let data = format!(r#"{{"payment_id":"{payment_id}"}}"#);
        order
            .record(
                txn,
                ["command", "pay", &payment.id, "created", "paid", &data],
            )
            .await?;
        let disarm = "DELETE FROM onceflow_due WHERE document = ? AND queue = 'timers:order'";
        changed_one(execute!(txn, disarm, &order.id)?)?;
        self.emit(&order, Effect::SendReceipt).await
    }

    async fn ship(&self, id: Uuid) -> Result<()> {
        let (txn, order) = (self.txn, self.document("order", id));
        let ship = "UPDATE orders SET state = 'shipped' WHERE id = ? AND state = 'paid'";
        changed_one(execute!(txn, ship, id)?)?;
        order
            .record(txn, ["command", "ship", "", "paid", "shipped", "{}"])
            .await?;
        self.emit(&order, Effect::SendTracking).await
    }

    fn document(&self, workflow: &'static str, id: Uuid) -> Document<'static> {
        Document {
            workflow,
            id: id.to_string(),
            now: self.now,
        }
    }

    async fn emit(&self, document: &Document<'_>, effect: Effect) -> Result<()> {
        document
            .emit(self.txn, &serde_json::to_string(&effect)?)
            .await
    }
}

fn changed_one(result: ExecResult) -> Result<()> {
    match result.rows_affected() {
        1 => Ok(()),
        _ => Err("the guard failed".into()),
    }
}
