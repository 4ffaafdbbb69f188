//! Creating onceflow's tables.

use onceflow::{Error, Flow, migrations};
use sea_orm_migration::{MigrationTrait, MigratorTrait};

use super::world::*;
use crate::support::Db;

on_each_database!(
    processes_that_start_together_migrate_once,
    it_joins_the_applications_migrator
);

async fn processes_that_start_together_migrate_once(db: &Db) {
    let world = World::new(db).await;
    world.insert_orders([1], OrderState::Created).await;
    db.undo_migrations().await;
    db.execute("DROP TABLE onceflow_migrations").await;
    assert_fails!(
        world.orders.fire(1, PAY).await,
        Error::NotMigrated(_),
        "flow.migrate()"
    );
    assert_fails!(
        db.flow.once(("a", 1), &(), async |_| Ok(())).await,
        Error::NotMigrated(_)
    );
    assert_eq!(world.orders.survey().await.unwrap().states[0].unarmed, 1);

    let processes = World::processes(db, 6).await;
    futures_util::future::try_join_all(processes.iter().map(|process| process.flow.migrate()))
        .await
        .unwrap();
    assert_eq!(
        db.count("onceflow_migrations").await,
        migrations::migrations().len() as i64
    );
    db.execute("INSERT INTO onceflow_migrations VALUES ('onceflow_9999_from_a_newer_version', 0)")
        .await;
    db.flow.migrate().await.unwrap();
    assert_eq!(
        kind(world.orders.fire(1, PAY)).await,
        onceflow::OutcomeKind::Applied
    );
}

async fn it_joins_the_applications_migrator(db: &Db) {
    struct Application;
    impl MigratorTrait for Application {
        fn migrations() -> Vec<Box<dyn MigrationTrait>> {
            migrations::migrations()
        }
    }
    db.undo_migrations().await;
    let flows = [db.process().await, db.process().await, db.process().await];
    let runs = flows
        .iter()
        .map(|flow| migrations::run_exclusively::<Application>(flow.db()));
    futures_util::future::try_join_all(runs).await.unwrap();
    assert_eq!(
        db.count("seaql_migrations").await,
        migrations::migrations().len() as i64
    );
    assert_eq!(
        db.count("onceflow_receipts").await + db.count("onceflow_migrations").await,
        0
    );
}

#[tokio::test]
async fn processes_that_start_together_open_a_new_sqlite_file() {
    let folder = tempfile::tempdir().unwrap();
    for round in 0..100 {
        let url = format!("sqlite://{}/{round}.db", folder.path().display());
        let flows = futures_util::future::try_join_all((0..4).map(|_| Flow::connect(&url))).await;
        assert_eq!(
            flows
                .map(|flows| flows.len())
                .map_err(|error| error.to_string()),
            Ok(4)
        );
    }
}

#[tokio::test]
async fn a_bad_url_does_not_show_its_password() {
    for url in [
        "oracle://shop:hunter2@127.0.0.1/shop",
        "postgres://shop:hunter2@127.0.0.1:port/shop",
    ] {
        let error = Flow::connect(url).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_database_in_memory_outlives_failed_work() {
    let flow = Flow::connect("sqlite::memory:").await.unwrap();
    flow.migrate().await.unwrap();
    assert_fails!(
        flow.once(("a", 1), &(), async |_| Err::<(), _>(Error::other("no")))
            .await,
        Error::Other(_)
    );
    assert!(
        !flow
            .once(("a", 1), &(), async |_| Ok::<_, Error>(()))
            .await
            .unwrap()
            .is_replay
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_start_together_share_a_new_sqlite_file() {
    for _ in 0..20 {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/new.db", folder.path().display());
        let start = |_| async { Flow::connect(&url).await?.migrate().await };
        futures_util::future::try_join_all((0..6).map(start))
            .await
            .unwrap();
    }
}
