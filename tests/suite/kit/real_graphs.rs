//! The engine under the kit, on six real machines.

use onceflow::testing::{Check, InMemory, unit_events};
use onceflow::{Never, StateMachine, Step, Time, Workflow};
use sea_orm::IntoActiveModel;

use crate::support::Db;

#[path = "../../graphs/mod.rs"]
mod graphs;

/// These events carry no data, so the row's `dice` picks among an event's targets.
fn pick<S: StateMachine>(state: S, event: &S::Event, dice: &mut i64) -> S {
    let targets: Vec<_> = state.targets(event).collect();
    *dice = (*dice * 48_271 + 11) % 1_000_003;
    targets[*dice as usize % targets.len()]
}

macro_rules! real_graph {
    ($module:ident, $machine:ident) => {
        mod $module {
            use super::*;

            type State = graphs::$machine;
            type Event = <State as StateMachine>::Event;

            entity!(row, #[sea_orm(table_name = "documents")] {
                #[sea_orm(primary_key)]
                pub id: i64,
                pub state: super::State,
                pub version: i64,
                pub dice: i64,
            });

            struct Rules;

            impl Workflow for Rules {
                const NAME: &str = stringify!($module);
                type Entity = row::Entity;
                type State = State;
                type Refusal = Never;
                type Effect = String;
                const STATE: row::Column = row::Column::State;
                const VERSION: Option<row::Column> = Some(row::Column::Version);

                fn decide(&self, row: &mut row::Model, event: &Event, _: Time) -> Result<Step<Self>, Never> {
                    let to = pick(row.state, event, &mut row.dice);
                    Ok(Step::to(to).emit(State::event_name(event).into()))
                }
            }

            fn new_row(dice: i64) -> row::Model {
                row::Model { id: 1, state: State::INITIAL, version: 0, dice }
            }

            async fn keeps_every_law(db: &Db) {
                let check = Check::new().database(&db.url).workflow(|| Rules);
                check
                    .document::<Rules>(new_row(1).into_active_model(), unit_events::<State>())
                    .invariant("each transition has its version and its effect", async |world| {
                        let history = world.documents::<Rules>()?.history(1).await?;
                        let events: Vec<_> = history.into_iter().filter_map(|row| row.event).collect();
                        let version = world.row::<Rules>(1).await?.version;
                        Ok(world.effects::<Rules>(1).await? == events && version == events.len() as i64)
                    })
                    .cases(4)
                    .run()
                    .await;
            }

            on_each_database!(keeps_every_law);

            #[test]
            fn keeps_every_law_on_every_edge_in_memory() {
                let mut missed = State::graph().edges().to_vec();
                for dice in 0..48 {
                    let coverage = InMemory::new(Rules, new_row(dice), unit_events::<State>())
                        .invariant("one effect for each transition", |row, effects, _| {
                            row.version == effects.len() as i64
                        })
                        .cases(6)
                        .seed(dice as u64)
                        .run();
                    missed.retain(|edge| coverage.missed().any(|(_, other)| other == *edge));
                    if missed.is_empty() {
                        break;
                    }
                }
                assert_eq!(missed, []);
            }
        }
    };
}

real_graph!(stripe_payment_intent, StripePaymentIntent);
real_graph!(solidus_order, SolidusOrder);
real_graph!(solidus_payment, SolidusPayment);
real_graph!(sylius_order_payment, SyliusOrderPayment);
real_graph!(sylius_order_shipping, SyliusOrderShipping);
real_graph!(sylius_payment, SyliusPayment);
