//! A database that version 0.1 of the shop wrote goes on working.
//!
//! Each dump in `written_by_0_1/` has one customer, and five orders of one tea:
//!
//! | order | when 0.1 stopped |
//! |---|---|
//! | `paid` | It was paid, and $3.00 of it was refunded. |
//! | `unpaid` | The provider had its charge, and had not answered. |
//! | `owed` | It was cancelled, and the provider had declined its refund. |
//! | `returning` | It was cancelled, and its refund was in the outbox. |
//! | `charging` | Its charge was in the outbox. |
//!
//! The comments at the top of a dump hold what 0.1's API answered, each as a name and some JSON.

use std::collections::HashMap;
use std::time::SystemTime;

use sea_orm::{ConnectionTrait, Database};
use serde_json::{Value, json};

use crate::support::{PRICE, Process, SECRET, STAFF, STOCK, Scratch, Site, send, sign};

struct Upgraded {
    site: Site,
    old_answers: HashMap<&'static str, Value>,
}

impl Upgraded {
    async fn from_dump(dump: &'static str, server: Option<&str>) -> Self {
        let database = Scratch::new(server);
        let create = if server.is_none() { "?mode=rwc" } else { "" };
        let db = Database::connect(format!("{}{create}", database.url));
        let db = db.await.unwrap();
        db.execute_unprepared(dump).await.unwrap();
        // Whatever today's date is, the effects are due and the timers are not. Only timers have a payload.
        let set_clock = "UPDATE onceflow_due \
            SET due_micros = CASE WHEN payload = '' THEN 1 ELSE 2 * due_micros END";
        db.execute_unprepared(set_clock).await.unwrap();
        db.close().await.unwrap();

        let comments = dump.lines().map_while(|line| line.strip_prefix("-- "));
        let old_answers: HashMap<_, Value> = comments
            .map(|comment| comment.split_once(' ').unwrap())
            .map(|(name, json)| (name, serde_json::from_str(json).unwrap()))
            .collect();
        let provider = Process::sandbox("127.0.0.1:0", "");
        let server = Process::serve(&database.url, provider.url(), "");
        let site = Site {
            ada: old_answers["token"].as_str().unwrap().into(),
            ..Site::of(server, Some(provider), database)
        };
        Self { site, old_answers }
    }

    /// The ids of an order and of its payment.
    fn ids(&self, name: &str) -> (&str, &str) {
        let order = &self.old_answers[name];
        let (id, payment) = (&order["id"], &order["payments"][0]["id"]);
        (id.as_str().unwrap(), payment.as_str().unwrap())
    }

    async fn goes_on_working(self) {
        self.old_keys_replay().await;
        self.old_orders_read_as_they_did().await;
        self.old_orders_have_their_pages().await;
        self.old_work_is_finished().await;
    }

    async fn old_keys_replay(&self) {
        let (site, (order, payment)) = (&self.site, self.ids("paid"));
        let place = site.keyed(&site.ada, "/api/orders", "place-paid");
        let place = place.json(&json!({ "sku": "tea", "quantity": 1 }));
        assert_eq!(send(place).await.is(201).field("id"), order);
        let path = format!("/api/orders/{order}");
        let pay = site.keyed(&site.ada, &format!("{path}/payments"), "pay-paid");
        assert_eq!(send(pay).await.is(202).field("id"), payment);
        let refund = site.keyed(STAFF, &format!("{path}/refunds"), "refund");
        let refund = send(refund.json(&json!({ "amount_cents": 300 }))).await;
        assert_eq!(refund.is(202).json["id"], self.old_answers["refund"]);
        let body = json!({ "type": "payment.captured", "payment_id": payment }).to_string();
        let webhook = site.webhook(sign(SECRET, "msg_paid", SystemTime::now(), &body), &body);
        assert_eq!(webhook.await.is(200).field("outcome"), "applied");
    }

    async fn old_orders_read_as_they_did(&self) {
        for name in ["paid", "unpaid", "owed", "charging"] {
            let today = self.site.read(self.ids(name).0).await;
            assert_eq!(today, self.old_answers[name]);
        }
        assert_eq!(self.site.stock().await, STOCK - 3);
    }

    async fn old_orders_have_their_pages(&self) {
        let site = &self.site;
        for (name, words) in [
            ("paid", "You paid $10.00."),
            ("paid", "We have returned $3.00 to you."),
            ("paid", "Refund of $3.00 sent"),
            ("paid", "Thank you. We have your payment."),
            ("unpaid", "Pay by"),
            ("owed", "We still owe you $10.00."),
        ] {
            let path = format!("/orders/{}", self.ids(name).0);
            let page = site.get(&site.ada, &path).await.is(200).text;
            assert!(page.contains(words), "no {words:?} in {page}");
        }
        for (path, id) in [
            ("/staff", self.ids("paid").0),
            ("/staff/owed", self.ids("owed").0),
            (
                "/staff/refunds",
                self.old_answers["refund"].as_str().unwrap(),
            ),
        ] {
            let page = site.get(STAFF, path).await.is(200).text;
            assert!(page.contains(id), "no {id} in {page}");
        }
    }

    async fn old_work_is_finished(&self) {
        let site = &self.site;
        assert_eq!(site.returned(self.ids("returning").1).await, PRICE);
        // The provider's other account is that refund's.
        assert_eq!(site.charges().await, [0, PRICE]);
        for (order, payment) in [self.ids("unpaid"), self.ids("charging")] {
            site.tell("captured", payment).await.is(200);
            assert_eq!(site.read(order).await["state"], "paid");
        }

        let (order, payment) = self.ids("paid");
        site.act(&site.ada, order, "cancel").await.is(200);
        assert_eq!(site.returned(payment).await, PRICE - 300);
        let (order, payment) = self.ids("owed");
        site.refund(order, PRICE).await.is(202);
        assert_eq!(site.returned(payment).await, PRICE);

        assert_eq!(site.stock().await, STOCK - 2);
        let report = shop::audit::check(&site.open().await, None).await.unwrap();
        assert!(report.faults.is_empty(), "{report}");
    }
}

#[tokio::test]
async fn an_old_database_goes_on_working_on_sqlite() {
    let shop = Upgraded::from_dump(include_str!("written_by_0_1/sqlite.sql"), None);
    shop.await.goes_on_working().await;
}

#[tokio::test]
#[ignore = "needs ONCEFLOW_POSTGRES_URL"]
async fn an_old_database_goes_on_working_on_postgres() {
    let dump = include_str!("written_by_0_1/postgres.sql");
    let shop = Upgraded::from_dump(dump, Some("ONCEFLOW_POSTGRES_URL"));
    shop.await.goes_on_working().await;
}

#[tokio::test]
#[ignore = "needs ONCEFLOW_MYSQL_URL"]
async fn an_old_database_goes_on_working_on_mysql() {
    let dump = include_str!("written_by_0_1/mysql.sql");
    let shop = Upgraded::from_dump(dump, Some("ONCEFLOW_MYSQL_URL"));
    shop.await.goes_on_working().await;
}
