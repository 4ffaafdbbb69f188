use onceflow::StateMachine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, StateMachine)]
#[machine(event = Event)]
#[transitions(Pay: Created => Paid)]
enum Order {
    #[state(timeout(after = "30m", event = Pay))]
    #[state(initial, timeout(after = "30m", event = Pay))]
    Created,
    #[state(terminal)]
    Paid,
}

enum Event {
    Pay,
}

fn main() {
    Order::graph();
}
