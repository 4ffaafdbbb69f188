//! Spans and metrics.

use std::io::{Read, Seek};
use std::sync::Arc;

use tracing_subscriber::fmt::format::FmtSpan;

use super::world::*;

/// On one thread, so that the lanes report to this test's subscriber and recorder.
#[tokio::test]
async fn commands_are_traced_and_counted_without_their_payloads() {
    let log = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt()
        .with_writer(log.clone())
        .with_ansi(false);
    let subscriber = subscriber
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::CLOSE);
    let _tracing = tracing::subscriber::set_default(subscriber.finish());
    // With a second one alive, tracing asks each thread's own subscriber about a span.
    let _other = tracing::Dispatch::new(
        tracing_subscriber::fmt()
            .with_writer(std::io::sink)
            .finish(),
    );
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _metrics = metrics::set_default_local_recorder(&recorder);

    let (url, backend) = ("sqlite::memory:".to_owned(), sea_orm::DbBackend::Sqlite);
    let flow = onceflow::Flow::connect(&url).await.unwrap();
    flow.migrate().await.unwrap();
    let world = World::new(&crate::support::Db { url, backend, flow }).await;
    world.create_orders([7]).await;
    // A command whose caller stops waiting is counted too.
    drop(world.orders.fire(8, note("")).key("a", 1).into_future());
    for _ in 0..2 {
        kind(
            world
                .orders
                .fire(7, note("secret data"))
                .key("a", "secret key")
                .metadata("who", "secret user"),
        )
        .await;
    }
    world.emit(7, [Effect::Confirm]).await;
    let has_backlog = async || {
        recorder
            .handle()
            .render()
            .contains(r#"onceflow_queue_backlog{queue="effects:order"} 1"#)
    };
    world
        .flow
        .workers()
        .run_until(eventually(has_backlog))
        .await
        .unwrap();

    let metrics = recorder.handle().render();
    for line in [
        r#"onceflow_commands_total{workflow="order",event="note",outcome="applied"} 1"#,
        r#"onceflow_commands_total{workflow="order",event="note",outcome="replay"} 1"#,
        r#"onceflow_commands_total{workflow="order",event="note",outcome="not_found"} 1"#,
        r#"onceflow_command_seconds_count{workflow="order"} 3"#,
        r#"onceflow_queue_lag_seconds{queue="effects:order"}"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    let failing = async |_| Err(onceflow::Failure::retry("the mail server is down"));
    let workers = world.flow.workers().relay(&world.orders, failing);
    workers.drain().await.unwrap();

    let mut text = String::new();
    (&*log)
        .rewind()
        .and_then(|()| (&*log).read_to_string(&mut text))
        .unwrap();
    let span = r#"onceflow.command{workflow="order" event="note" document="7" outcome="applied" is_replay=true}"#;
    assert!(text.contains(span) && !text.contains("secret"), "{text}");
    assert!(
        text.contains(r#"reason="the mail server is down""#),
        "{text}"
    );
}
