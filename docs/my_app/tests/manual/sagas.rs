//! Runs the saga of sagas.md, with a cancel or a refusal during each of its steps.

use std::sync::{Arc, Mutex};

include!(concat!(env!("OUT_DIR"), "/sagas.rs"));

#[derive(Clone, Default)]
struct FakeServices {
    /// What has been done and not undone.
    held: Arc<Mutex<Vec<Task>>>,
    refuses: Option<Task>,
}

impl Services for FakeServices {
    async fn run(&self, task: Task, _key: Uuid) -> std::io::Result<bool> {
        let agrees = self.refuses != Some(task);
        self.held.lock().unwrap().extend(agrees.then_some(task));
        Ok(agrees)
    }

    async fn undo(&self, task: Task, _key: Uuid) -> std::io::Result<()> {
        let mut held = self.held.lock().unwrap();
        let at = held.iter().position(|done| *done == task);
        held.remove(at.expect("only what is done is undone"));
        Ok(())
    }
}

async fn held_after(
    cancel_during: Option<Task>,
    refuses: Option<Task>,
) -> onceflow::Result<Vec<Task>> {
    let flow = onceflow::Flow::connect("sqlite::memory:").await?;
    let table = "CREATE TABLE orders (id INTEGER PRIMARY KEY, state TEXT)";
    flow.db().execute_unprepared(table).await?;
    flow.migrate().await?;
    let orders = flow.register(Orders)?;
    orders.create(("web", 1), ActiveModel::new()).await?;

    let services = FakeServices {
        refuses,
        ..FakeServices::default()
    };
    let (customer, held) = (orders.clone(), services.held.clone());
    let handler = async move |delivery: Delivery<Orders>| {
        if matches!(delivery.effect, Effect::Do(task) if Some(task) == cancel_during) {
            customer
                .fire(delivery.document, Event::Cancel)
                .await?
                .applied()?;
        }
        handle(&services, delivery).await
    };
    let workers = flow.workers().relay(&orders, handler.clone());
    workers.channel(&orders, "undo", handler).drain().await?;
    assert_eq!(orders.effect_backlog().await?.pending, 0);
    Ok(held.lock().unwrap().clone())
}

#[tokio::test]
async fn every_step_is_kept_or_none() -> onceflow::Result<()> {
    let tasks = [Task::Reserve, Task::Charge, Task::Ship];
    assert_eq!(held_after(None, None).await?, tasks);
    for task in tasks {
        assert_eq!(held_after(Some(task), None).await?, []);
        assert_eq!(held_after(None, Some(task)).await?, []);
    }
    Ok(())
}
