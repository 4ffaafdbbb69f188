//! The audit can fail.

use sea_orm::ConnectionTrait;

use crate::support::{STAFF, Site, shop};

#[tokio::test]
async fn each_corrupt_row_is_named() {
    let site = Site::new().await;
    let (order, payment) = site.paid_order().await;
    site.act(STAFF, &order, "ship").await.is(200);
    site.refund(&order, 300).await.is(202);
    site.stock_up("tea", 7).await;
    let mut ledger = site.settle().await;

    let audit = |database: &str| {
        let mut audit = shop(&format!("audit --provider {}", site.provider_url()));
        let output = audit.args(["--database", database]).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (code, report) = audit(&site.database.url);
    assert!(
        code == 0 && report.contains("provider: 1000 cents captured, 300 refunded"),
        "{report}"
    );

    let (order, of_payment) = (format!("order {order}"), format!("payment {payment}"));
    let corruptions = [
        (
            "UPDATE products SET stock = stock + 1",
            "product \"tea\"",
            "the stock is 8",
        ),
        (
            "UPDATE products SET stock = -1, supplied = 0",
            "product \"tea\"",
            "the stock is -1",
        ),
        ("DELETE FROM products", "product \"tea\"", "it is gone"),
        (
            "UPDATE orders SET state = 'delivered'",
            &order,
            "history ends in shipped",
        ),
        (
            "UPDATE orders SET state = 'mislaid'",
            &order,
            "does not know its state",
        ),
        (
            "UPDATE orders SET state = 'cancelled'",
            &of_payment,
            "700 cents pay for no order",
        ),
        (
            "UPDATE orders SET payment_id = NULL",
            &order,
            "no capture pays for it",
        ),
        (
            "UPDATE orders SET total_cents = 999",
            &of_payment,
            "its order for 999",
        ),
        ("DELETE FROM orders", &of_payment, "it has no order"),
        (
            "UPDATE payments SET refundable_cents = 701",
            &of_payment,
            "701 refundable",
        ),
        (
            "UPDATE payments SET state = 'failed'",
            &of_payment,
            "the provider 1000 and 300",
        ),
        (
            "DELETE FROM payments",
            &of_payment,
            "only the provider has it",
        ),
        (
            "UPDATE refunds SET amount_cents = 9223372036854775807",
            &of_payment,
            "refunds have taken",
        ),
        (
            "DELETE FROM refunds",
            &of_payment,
            "0 refunded, and the provider 1000 and 300",
        ),
        (
            "DELETE FROM onceflow_history WHERE event = 'pay'",
            &order,
            "from created to shipped",
        ),
        (
            "DELETE FROM onceflow_history WHERE workflow = 'order'",
            &order,
            "no history",
        ),
    ];
    let original = site.open().await;
    for (number, (sql, row, words)) in corruptions.into_iter().enumerate() {
        let file = site.database.folder().join(format!("{number}.db"));
        let copy = format!("VACUUM INTO '{}'", file.display());
        original.flow.db().execute_unprepared(&copy).await.unwrap();
        let url = format!("sqlite://{}", file.display());
        let db = sea_orm::Database::connect(&url).await.unwrap();
        db.execute_unprepared(sql).await.unwrap();
        db.close().await.unwrap();

        let (code, report) = audit(&url);
        let is_named = report
            .lines()
            .any(|line| line.starts_with(row) && line.contains(words));
        assert!(code == 1 && is_named, "{sql}\n{report}");
    }

    ledger
        .accounts
        .get_mut(&payment.parse().unwrap())
        .unwrap()
        .captured_cents += 1;
    let faults = shop::audit::check(&original, Some(&ledger))
        .await
        .unwrap()
        .faults;
    assert!(
        matches!(&faults[..], [fault] if fault.contains("the provider 1001")),
        "{faults:?}"
    );
}
