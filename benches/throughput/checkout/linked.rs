//! The checkout with links, as the manual teaches it.

use onceflow::{Documents, Flow, Key, Never, Step, Time, Workflow};
use uuid::Uuid;

use super::tables::{
    Effect, OrderEvent, OrderState, PaymentEvent, PaymentState, SoldOut, order, payment, product,
};
use super::{Request, Shop};

pub struct Orders;

impl Workflow for Orders {
    const NAME: &str = "order";
    type Entity = order::Entity;
    type State = OrderState;
    type Refusal = SoldOut;
    type Effect = Effect;
    const STATE: order::Column = order::Column::State;

    fn occurrence(&self, event: &OrderEvent) -> Option<String> {
        match event {
            OrderEvent::Pay { payment_id } => Some(payment_id.to_string()),
            _ => None,
        }
    }

    fn decide_create(
        &self,
        order: &mut order::ActiveModel,
        _: Time,
    ) -> Result<Step<Self>, SoldOut> {
        let product = *order.product_id.as_ref();
        Ok(Step::new().take::<product::Entity>(product, product::Column::Stock, 1, SoldOut))
    }

    fn decide(
        &self,
        order: &mut order::Model,
        event: &OrderEvent,
        _: Time,
    ) -> Result<Step<Self>, SoldOut> {
        Ok(match event {
            OrderEvent::Expire => {
                Step::new().give::<product::Entity>(order.product_id, product::Column::Stock, 1)
            }
            _ => Step::new().emit(advance(order, event)),
        })
    }

    fn too_late(&self, _: &order::Model, event: &OrderEvent) -> Vec<Effect> {
        match *event {
            OrderEvent::Pay { payment_id } => vec![Effect::Refund { payment_id }],
            _ => vec![],
        }
    }
}

/// Pays or ships an order, and returns what its customer is told.
pub fn advance(order: &mut order::Model, event: &OrderEvent) -> Effect {
    let OrderEvent::Pay { payment_id } = *event else {
        return Effect::SendTracking;
    };
    order.payment_id = Some(payment_id);
    Effect::SendReceipt
}

struct Payments;

impl Workflow for Payments {
    const NAME: &str = "payment";
    type Entity = payment::Entity;
    type State = PaymentState;
    type Refusal = Never;
    type Effect = Effect;
    const STATE: payment::Column = payment::Column::State;

    fn decide_create(
        &self,
        payment: &mut payment::ActiveModel,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        let cents = *payment.amount_cents.as_ref();
        Ok(Step::new().emit(Effect::Charge { cents }))
    }

    fn decide(
        &self,
        payment: &mut payment::Model,
        _: &PaymentEvent,
        _: Time,
    ) -> Result<Step<Self>, Never> {
        let payment_id = payment.id;
        Ok(Step::new().fire::<Orders>(payment.order_id, OrderEvent::Pay { payment_id }))
    }
}

pub struct Linked {
    orders: Documents<Orders>,
    payments: Documents<Payments>,
}

impl Linked {
    pub fn new(flow: &Flow) -> crate::Result<Self> {
        Ok(Self {
            orders: flow.register(Orders)?,
            payments: flow.register(Payments)?,
        })
    }
}

impl Shop for Linked {
    async fn serve(&self, key: Key, request: Request) -> crate::Result<Uuid> {
        let Self { orders, payments } = self;
        Ok(match request {
            Request::Place { customer, product } => {
                orders
                    .create(key, order::new(customer, product))
                    .await?
                    .value
                    .id
            }
            Request::StartPaying { order } => {
                payments.create(key, payment::new(order)).await?.value.id
            }
            Request::Capture { payment, .. } => {
                let capture = payments.fire(payment, PaymentEvent::Capture);
                capture.with_key(key).await?.applied()?;
                payment
            }
            Request::Ship { order } => {
                let ship = orders.fire(order, OrderEvent::Ship);
                ship.with_key(key).await?.applied()?;
                order
            }
        })
    }
}
