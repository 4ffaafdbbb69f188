//! The settings that `Check` and `InMemory` share.

use crate::testing::fallible::Fallible;

#[derive(Clone, Copy)]
pub(crate) struct SearchSettings {
    pub cases: usize,
    pub max_commands: usize,
    pub seed: Option<u64>,
    pub any_order: bool,
    pub every_edge: bool,
}

impl SearchSettings {
    pub fn new(cases: usize) -> Self {
        Self {
            cases,
            max_commands: 10,
            seed: None,
            any_order: false,
            every_edge: false,
        }
    }

    /// Checks the settings, and picks the seed.
    pub fn seed(&self) -> Fallible<u64> {
        crate::Error::check_limit("the number of cases", self.cases, 1, 1_000_000)?;
        crate::Error::check_limit("`max_commands`", self.max_commands, 1, 1_000)?;
        let from_environment = std::env::var("ONCEFLOW_SEED").unwrap_or_default();
        match (self.seed, from_environment.trim()) {
            (Some(seed), _) => Ok(seed),
            (None, "") => Ok(uuid::Uuid::new_v4().as_fields().0.into()),
            (None, text) => text
                .parse()
                .map_err(|_| format!("ONCEFLOW_SEED must be a whole number, not {text:?}").into()),
        }
    }
}

/// The builder methods of a type that has a field `settings`.
macro_rules! settings_methods {
    () => {
        /// Sets how many cases run: 1 to 1,000,000. More cases find rarer bugs and take longer. The
        /// default is 48 on a database and 256 in memory.
        pub fn cases(mut self, cases: usize) -> Self {
            self.settings.cases = cases;
            self
        }

        /// Sets the most commands in a case, not counting repeats: 1 to 1,000, and 10 by default.
        pub fn max_commands(mut self, commands: usize) -> Self {
            self.settings.max_commands = commands;
            self
        }

        /// Fixes the seed. Otherwise it is `ONCEFLOW_SEED` from the environment, or a random one.
        pub fn seed(mut self, seed: u64) -> Self {
            self.settings.seed = Some(seed);
            self
        }

        /// Also demands that every order of delivery leaves your rows the same, once the commands
        /// that came too early have been sent again. Version columns may differ.
        pub fn any_order(mut self) -> Self {
            self.settings.any_order = true;
            self
        }

        /// Also demands that the run takes every edge. It runs up to ten times the cases to get there.
        pub fn every_edge(mut self) -> Self {
            self.settings.every_edge = true;
            self
        }
    };
}
pub(crate) use settings_methods;
