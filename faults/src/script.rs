//! The requests of a run, which depend on nothing but its seed.

use std::collections::VecDeque;

use crate::bank;
use crate::wire::{Act, Kind, Request};

/// Above every `n`, because both end up as the amount of a deposit.
const FIRST_FACT: u64 = 1 << 32;

pub struct Script {
    random: fastrand::Rng,
    accounts: i64,
    orders: i64,
    next_fact: u64,
    /// Requests for orders, each with the `n` that it waits for, soonest first.
    planned: VecDeque<Request>,
    /// The longest wait, in requests.
    horizon: u64,
}

impl Script {
    pub fn new(seed: u64, commands: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            accounts: bank::accounts(commands),
            orders: 0,
            next_fact: FIRST_FACT,
            planned: VecDeque::new(),
            horizon: (commands / 4).clamp(16, 100_000),
        }
    }

    /// The request, and whether it also races itself on another worker, as one in twenty does.
    pub fn request(&mut self, n: u64) -> (Request, bool) {
        if self.random.u8(..50) == 0 {
            self.plan_an_order(n);
        }
        let planned = self.planned.pop_front_if(|planned| planned.n <= n);
        let request = planned.unwrap_or_else(|| {
            let kind = match self.random.u32(..2000) {
                0 => Kind::Count,
                1..10 => Kind::Pay,
                10..200 => Kind::Hold,
                _ => Kind::Deposit,
            };
            let account = self.random.i64(0..self.accounts);
            Request { n, kind, account }
        });
        (Request { n, ..request }, self.random.u8(..20) == 0)
    }

    /// Waits of very different lengths make an order's requests race one another, come in any
    /// order, and come after its history is pruned or a deadline has passed.
    fn plan_an_order(&mut self, n: u64) {
        let (order, account) = (self.orders, self.random.i64(0..self.accounts));
        self.orders += 1;
        // Each act, its chance in 100, and whether it tends to come soon.
        let mut acts = vec![
            (Act::Place, 95, true),
            (Act::Confirm, 90, true),
            (Act::Cancel, 30, false),
            (Act::Hide, 25, false),
            (Act::Show, 25, false),
        ];
        for _ in 0..self.random.u8(1..=3) {
            let pay = Act::Pay {
                fact: self.next_fact,
            };
            self.next_fact += 1;
            acts.extend([(pay, 100, false), (pay, 50, false), (pay, 20, false)]);
        }
        for (act, chance, is_soon) in acts {
            let longest = if is_soon {
                self.horizon / 8
            } else {
                self.horizon
            };
            let shift = self.random.u32(..6);
            let n = n + self.random.u64(..=longest >> shift);
            if self.random.u8(..100) < chance {
                let at = self.planned.partition_point(|planned| planned.n <= n);
                let kind = Kind::Order { order, act };
                self.planned.insert(at, Request { n, kind, account });
            }
        }
    }
}
