//! Installing where the application may not run DDL.

use onceflow::migrations::{Migrator, MigratorTrait, sql};
use onceflow::{Error, Flow, OutcomeKind, ProblemKind, Retention};
use sea_orm::ConnectionTrait;
use sea_orm::{DbBackend, Statement};

use super::{database_name, either};
use crate::background::plans::*;
use crate::engine::world::{assert_fails, kind};
use crate::support::Db;

on_each_database!(the_scripts_make_the_tables_that_the_migrations_do);
on_each_server!(the_least_grants_are_enough_and_a_missing_one_is_named);

#[test]
fn the_manuals_scripts_are_those_that_the_migrations_generate() {
    let backends = [
        ("postgres", DbBackend::Postgres, "shop"),
        ("mysql", DbBackend::MySql, "'shop'@'%'"),
        ("sqlite", DbBackend::Sqlite, ""),
    ];
    for (folder, backend, role) in backends {
        let formats = (1..=sql::FORMAT)
            .map(|format| (format!("format-{format}"), sql::upgrade_to(format, backend)));
        let scripts = formats.chain([("grants".into(), sql::grants(role, backend))]);
        for (name, script) in scripts.filter(|(_, script)| !script.is_empty()) {
            let path = format!(
                "{}/docs/sql/{folder}-{name}.sql",
                env!("CARGO_MANIFEST_DIR")
            );
            if std::env::var_os("ONCEFLOW_WRITE_DUMPS").is_some() {
                std::fs::write(&path, &script).unwrap();
            }
            assert_eq!(
                std::fs::read_to_string(&path).unwrap(),
                script,
                "renew it with ONCEFLOW_WRITE_DUMPS=1"
            );
        }
    }
}

async fn install_by_script(db: &Db) {
    Migrator::down(db.flow.db(), None).await.unwrap();
    db.execute("DROP TABLE onceflow_migrations").await;
    for format in 1..=sql::FORMAT {
        db.execute(&sql::upgrade_to(format, db.backend)).await;
    }
}

async fn the_scripts_make_the_tables_that_the_migrations_do(db: &Db) {
    let catalog = match db.backend {
        DbBackend::Postgres => {
            "SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default) \
             FROM information_schema.columns WHERE table_name LIKE 'onceflow%' \
             UNION ALL SELECT indexdef FROM pg_indexes WHERE tablename LIKE 'onceflow%'"
        }
        DbBackend::MySql => {
            "SELECT concat_ws(' ', table_name, column_name, column_type, is_nullable, column_default) \
             FROM information_schema.columns WHERE table_schema = DATABASE() \
             UNION ALL SELECT concat_ws(' ', table_name, index_name, seq_in_index, column_name) \
             FROM information_schema.statistics WHERE table_schema = DATABASE()"
        }
        _ => {
            "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL AND name <> 'onceflow_migrations'"
        }
    };
    let describe = async || {
        let rows = db
            .flow
            .db()
            .query_all_raw(Statement::from_string(db.backend, catalog))
            .await
            .unwrap();
        let mut lines: Vec<String> = rows
            .iter()
            .map(|row| row.try_get_by_index(0).unwrap())
            .collect();
        lines.sort();
        (lines, db.count("onceflow_migrations").await)
    };
    let migrated = describe().await;
    assert!(migrated.0.len() > sql::tables().len());
    install_by_script(db).await;
    assert_eq!(describe().await, migrated);
    db.flow.migrate().await.unwrap();
    assert_eq!(describe().await, migrated);
}

async fn the_least_grants_are_enough_and_a_missing_one_is_named(db: &Db) {
    install_by_script(db).await;
    db.create_table(plan::Entity).await;
    let name = &database_name(db).await[..25];
    let role = either(db, "", "@'127.0.0.1'");
    let role = &format!("{name}{role}");
    db.execute(&format!("CREATE USER {role}")).await;
    if db.backend == DbBackend::Postgres {
        // Before version 15 every role has this right.
        db.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
            .await;
    }
    db.execute(&sql::grants(role, db.backend)).await;
    db.execute(&format!("GRANT SELECT, INSERT, UPDATE ON plans TO {role}"))
        .await;
    let (scheme, address) = (
        db.url.split_once("://").unwrap().0,
        db.url.rsplit_once('@').unwrap().1,
    );
    let connect = async || {
        Billing::<true>::on(
            Flow::connect(&format!("{scheme}://{name}@{address}"))
                .await
                .unwrap(),
        )
    };

    let billing = connect().await;
    billing.flow.migrate().await.unwrap();
    assert_eq!(billing.flow.check().await.unwrap().problems, []);
    assert_eq!(
        kind(billing.plans.fire(1, Event::Pay { payment: 1 })).await,
        OutcomeKind::NotFound
    );
    billing.create(1, "").await;
    billing.pass(MINUTE).await;
    billing.pass(32 * DAY).await;
    billing.apply(1, Event::Cancel).await;
    assert_eq!(
        kind(billing.plans.fire(1, Event::Pay { payment: 2 })).await,
        OutcomeKind::TooLate
    );
    let workers = billing
        .flow
        .workers()
        .relay(&billing.plans, async |_| Ok(()));
    let workers = workers.subscribe(&billing.plans, "audit", async |_| Ok(()));
    workers
        .subscribe(&billing.plans, "search", async |_| Ok(()))
        .drain()
        .await
        .unwrap();
    assert_eq!(billing.events(1).await, "pay warn renew cancel");
    billing.pass(DAY).await;
    let retention = Retention {
        receipts: Some(HOUR),
        effects: Some(HOUR),
        history: Some(HOUR),
    };
    let pruned = billing.flow.prune(retention).await.unwrap();
    assert_eq!((pruned.effects, pruned.history), (2, 5));

    db.execute(&format!("REVOKE UPDATE ON plans FROM {role}"))
        .await;
    db.execute(&format!("REVOKE DELETE ON onceflow_due FROM {role}"))
        .await;
    db.execute(&format!("REVOKE INSERT ON onceflow_outbox FROM {role}"))
        .await;
    let mut expected = vec![
        "INSERT on onceflow_outbox",
        "DELETE on onceflow_due",
        "UPDATE on",
    ];
    if db.backend == DbBackend::Postgres {
        db.execute(&format!(
            "REVOKE USAGE ON SEQUENCE onceflow_history_id_seq FROM {role}"
        ))
        .await;
        expected.insert(0, "USAGE on SEQUENCE onceflow_history_id_seq");
    }
    let restricted = connect().await;
    let checkup = restricted.flow.check().await.unwrap();
    assert_eq!(checkup.problems.len(), expected.len(), "{checkup}");
    for (problem, expected) in checkup.problems.iter().zip(expected) {
        assert!(
            problem.kind == ProblemKind::MissingGrant && problem.what.contains(expected),
            "{checkup}"
        );
    }
    // With something to do, the role's lack of rights shows.
    db.execute("DELETE FROM onceflow_migrations").await;
    assert_fails!(
        restricted.flow.migrate().await,
        Error::Database(_),
        "denied"
    );

    for flow in [billing.flow, restricted.flow] {
        flow.db().close_by_ref().await.unwrap();
    }
    if db.backend == DbBackend::Postgres {
        db.execute(&format!("DROP OWNED BY {role}")).await;
    }
    db.execute(&format!("DROP USER {role}")).await;
}
