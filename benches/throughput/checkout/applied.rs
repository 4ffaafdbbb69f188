//! The checkout with `once` and `apply`, whose SQL onceflow cannot see into.

use onceflow::guard::rows::{self, Take};
use onceflow::{Abort, Change, Documents, Error, Flow, Key, Never, Step, Time, Tx, Workflow};
use uuid::Uuid;

use super::tables::{
    Effect, OrderEvent, OrderState, PaymentEvent, PaymentState, order, payment, product,
};
use super::{PRICE_CENTS, Request, Shop, linked};

const STOCK: product::Column = product::Column::Stock;

struct Orders;

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = OrderState;
    type Refusal = Never;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;

    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        linked::Orders.occurrence(event)
    }

    fn decide(
        &self,
        order: &mut order::Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        Ok(match event {
            OrderEvent::Expire => Step::new(),
            _ => Step::new().emit(linked::advance(order, event)),
        })
    }

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Never>> {
        if change.to == OrderState::Cancelled {
            rows::give::<product::Entity>(tx, change.row.product_id, STOCK, 1).await?;
        }
        Ok(())
    }

    fn too_late(&self, order: &order::Model, event: &OrderEvent) -> Vec<Effect> {
        linked::Orders.too_late(order, event)
    }
}

struct Payments;

impl Workflow for Payments {
    const NAME: &str = "payment";
    type Entity = payment::Entity;
    type State = PaymentState;
    type Refusal = Never;
    type Effect = Effect;
    const STATE: payment::Column = payment::Column::State;

    async fn apply(&self, tx: &Tx, change: Change<'_, Self>) -> Result<(), Abort<Never>> {
        let payment_id = change.row.id;
        let pay = tx.fire::<Orders>(change.row.order_id, OrderEvent::Pay { payment_id });
        let _ = pay.await?;
        Ok(())
    }
}

pub struct Applied {
    flow: Flow,
    orders: Documents<Orders>,
    payments: Documents<Payments>,
}

impl Applied {
    pub fn new(flow: &Flow) -> crate::Result<Self> {
        Ok(Self {
            flow: flow.clone(),
            orders: flow.register(Orders)?,
            payments: flow.register(Payments)?,
        })
    }
}

impl Shop for Applied {
    async fn serve(&self, key: Key, request: Request) -> crate::Result<Uuid> {
        Ok(match request {
            Request::Place { customer, product } => {
                let place = async move |tx: &Tx| {
                    let order = tx.create::<Orders>(order::new(customer, product)).await?;
                    match rows::take::<product::Entity>(tx, product, STOCK, 1).await? {
                        Take::Taken => Ok(order.id),
                        _ => Err(Error::other("sold out")),
                    }
                };
                self.flow.once(key, &request, place).await?.value
            }
            Request::StartPaying { order } => {
                let start = async move |tx: &Tx| {
                    let id = tx.create::<Payments>(payment::new(order)).await?.id;
                    let charge = Effect::Charge { cents: PRICE_CENTS };
                    tx.emit::<Payments>(id, charge).await.map(|()| id)
                };
                self.flow.once(key, &request, start).await?.value
            }
            Request::Capture { payment, .. } => {
                let capture = self.payments.fire(payment, PaymentEvent::Capture);
                capture.with_key(key).await?.applied()?;
                payment
            }
            Request::Ship { order } => {
                let ship = self.orders.fire(order, OrderEvent::Ship);
                ship.with_key(key).await?.applied()?;
                order
            }
        })
    }
}
