//! Strategies for users' own tests.

use std::fmt::Debug;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use serde::de::DeserializeOwned;

use super::dice::Dice;
use crate::machine::StateMachine;

/// The events of `S` that carry no data, so that you write strategies only for those that do.
///
/// # Panics
///
/// If there is none, or the enum has `#[serde(content = …)]` or `#[serde(untagged)]`.
pub fn unit_events<S>() -> impl Strategy<Value = S::Event> + Clone + use<S>
where
    S: StateMachine<Event: DeserializeOwned + Clone + Debug + 'static>,
{
    use serde::Deserialize;
    use serde::de::value::{Error, SeqDeserializer, U32Deserializer};

    // Asking for a variant by its position finds it whatever serde has renamed it to.
    let graph = S::graph();
    let variant = |at: u32| {
        let plain = S::Event::deserialize(U32Deserializer::<Error>::new(at));
        let tagged = |_| S::Event::deserialize(SeqDeserializer::<_, Error>::new([at].into_iter()));
        plain.or_else(tagged).ok()
    };
    let events: Vec<S::Event> = (0..graph.events().len() as u32)
        .filter_map(variant)
        .collect();
    assert!(
        !events.is_empty(),
        "`{}` has no unit event that serde can make from its tag alone; list them with `Just`",
        graph.name()
    );
    proptest::sample::select(events)
}

/// Legal walks of up to `max_len` transitions from the initial state, for property tests of your
/// own: each event with a state that it may lead to. A walk shrinks to its prefixes.
pub fn walks<S>(
    events: impl Strategy<Value = S::Event>,
    max_len: usize,
) -> impl Strategy<Value = Vec<(S::Event, S)>>
where
    S: StateMachine<Event: Clone + Debug>,
{
    let whole = any::<u64>().no_shrink().prop_map(move |seed| {
        let mut dice = Dice::new(seed);
        let mut walk = Vec::new();
        let mut state = S::INITIAL;
        while walk.len() < max_len {
            let is_legal = |event: &S::Event| state.targets(event).next().is_some();
            let Ok(Some(tree)) = dice.draw_where(&events, is_legal) else {
                break;
            };
            let event = tree.current();
            let targets: Vec<_> = state.targets(&event).collect();
            state = targets[dice.below(targets.len())];
            walk.push((event, state));
        }
        walk
    });
    (whole, 0..=max_len).prop_map(|(walk, len)| walk.into_iter().take(len).collect())
}
