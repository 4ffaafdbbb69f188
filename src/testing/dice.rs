//! Seeded randomness.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::fallible::Fallible;

/// How many values are drawn from a strategy before a wanted one is taken not to be in it.
const DRAWS: usize = 200;

/// Every random choice of a run, from one seed.
pub(crate) struct Dice(TestRunner);

impl Dice {
    pub fn new(seed: u64) -> Self {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        Self(TestRunner::new_with_rng(Config::default(), rng))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.0.rng().next_u64() % bound as u64) as usize
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<'a, T>(&mut self, options: &'a [T]) -> Option<&'a T> {
        (!options.is_empty()).then(|| &options[self.below(options.len())])
    }

    pub fn draw<S: Strategy>(&mut self, strategy: &S) -> Fallible<S::Tree> {
        let rejected = |why| format!("a strategy gave no value: {why}").into();
        // A runner gives up once filters have rejected too many values, so each draw gets a new one.
        let mut runner = TestRunner::new_with_rng(self.0.config().clone(), self.0.new_rng());
        strategy.new_tree(&mut runner).map_err(rejected)
    }

    pub fn draw_where<S: Strategy>(
        &mut self,
        strategy: &S,
        is_wanted: impl Fn(&S::Value) -> bool,
    ) -> Fallible<Option<S::Tree>> {
        for _ in 0..DRAWS {
            let tree = self.draw(strategy)?;
            if is_wanted(&tree.current()) {
                return Ok(Some(tree));
            }
        }
        Ok(None)
    }
}
