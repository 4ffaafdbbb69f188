//! Numbers every address and content, and remembers what each action does.
//!
//! An action reads only a few addresses, and rules are pure. So its result holds for every state that
//! has the same contents there, and the engine runs for only a small share of all moves.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::moves::{Move, MoveKind, Scenario, actions};
use crate::testing::coverage::Coverage;
use crate::testing::fallible::Fallible;
use crate::testing::law::Breach;
use crate::testing::memory::simulation::{Rules, Simulation};
use crate::testing::memory::tables::{Address, Content, Tables};

/// For each address, the number of its content, or 0 if it is empty. It never ends in 0.
pub(super) type PackedState = Rc<[u32]>;

/// A [`Move`] as changes to a state.
pub(super) struct PackedMove {
    pub what: String,
    pub outcome: String,
    pub is_due: bool,
    pub breach: Option<Breach>,
    pub breach_if_last: Option<Breach>,
    /// The number of each address that it writes, and of the content that it puts there.
    writes: Vec<(usize, u32)>,
}

impl PackedMove {
    /// The state that it leads to, unless that is the same one.
    pub fn apply(&self, state: &[u32]) -> Option<Vec<u32>> {
        let mut writes = self.writes.iter();
        writes.find(|&&(address, content)| content_at(state, address) != content)?;
        let mut next = state.to_vec();
        for &(address, content) in &self.writes {
            if next.len() <= address {
                next.resize(address + 1, 0);
            }
            next[address] = content;
        }
        while next.pop_if(|content| *content == 0).is_some() {}
        Some(next)
    }
}

fn content_at(state: &[u32], address: usize) -> u32 {
    if address < state.len() {
        state[address]
    } else {
        0
    }
}

/// A content, with the kinds of move that it allows.
type KnownContent = (Rc<dyn Content>, Rc<[MoveKind]>);

struct KnownAddress {
    address: Address,
    /// Content number 1 comes first.
    contents: Vec<KnownContent>,
    numbers: HashMap<String, u32>,
    /// For each action, the root of its tree of results.
    roots: BTreeMap<MoveKind, usize>,
}

/// A node in an action's tree of results. The way to it is what the action has read so far.
enum ResultNode {
    Unknown,
    /// It reads this address next, and goes on by the content that it finds.
    Reads(usize, BTreeMap<u32, usize>),
    Gives(Rc<[Rc<PackedMove>]>),
}

pub(super) struct StateSpace<'a> {
    scenario: &'a Scenario,
    rules: Rc<Rules>,
    addresses: Vec<KnownAddress>,
    address_numbers: BTreeMap<Address, usize>,
    nodes: Vec<ResultNode>,
    pub coverage: Coverage,
}

impl<'a> StateSpace<'a> {
    /// Also gives the state that the simulation is in.
    pub fn new(scenario: &'a Scenario, start: &Simulation) -> (Self, PackedState) {
        let machines = start
            .rules
            .workflows
            .iter()
            .map(|workflow| workflow.machine());
        let mut states = Self {
            scenario,
            rules: start.rules.clone(),
            addresses: Vec::new(),
            address_numbers: BTreeMap::new(),
            nodes: Vec::new(),
            coverage: Coverage::new(machines.collect()),
        };
        // Every state has the clock, so as address 0 it can stand for the state as a whole.
        states.address_number(&Address::Clock);
        let setting_up = states.transition(Move::new(String::new(), String::new(), start.clone()));
        (states, setting_up.apply(&[]).unwrap_or_default().into())
    }

    /// Each address that has content, with the actions that its content allows.
    pub fn actions(&self, state: &[u32]) -> Vec<(usize, MoveKind)> {
        let mut all = Vec::new();
        for (address, &content) in state.iter().enumerate() {
            if content > 0 {
                for &action in &*self.addresses[address].contents[content as usize - 1].1 {
                    all.push((address, action));
                }
            }
        }
        all
    }

    pub fn simulation(&self, state: &[u32]) -> Simulation {
        let contents = self
            .addresses
            .iter()
            .zip(state)
            .filter_map(|(known, &content)| {
                let (content, _) = &known.contents[(content as usize).checked_sub(1)?];
                Some((known.address.clone(), content.clone()))
            });
        Simulation::new(self.rules.clone(), Tables::holding(contents))
    }

    /// Every way in which an action can turn out in a state.
    pub fn transitions(
        &mut self,
        state: &[u32],
        (address, action): (usize, MoveKind),
    ) -> Fallible<Rc<[Rc<PackedMove>]>> {
        let root = *self.addresses[address]
            .roots
            .entry(action)
            .or_insert_with(|| {
                self.nodes.push(ResultNode::Unknown);
                self.nodes.len() - 1
            });
        let mut node = Some(root);
        while let Some(at) = node {
            node = match &self.nodes[at] {
                ResultNode::Gives(transitions) => return Ok(transitions.clone()),
                ResultNode::Reads(address, next) => next.get(&content_at(state, *address)).copied(),
                ResultNode::Unknown => None,
            };
        }
        let now = self.simulation(state);
        let moves = self
            .scenario
            .moves(action, &self.addresses[address].address, &now);
        let transitions = moves
            .into_iter()
            .map(|found| Rc::new(self.transition(found)));
        let transitions: Rc<[_]> = transitions.collect();
        self.remember(
            root,
            state,
            &now.tables.addresses_read(),
            transitions.clone(),
        )?;
        Ok(transitions)
    }

    fn remember(
        &mut self,
        mut node: usize,
        state: &[u32],
        reads: &[Address],
        transitions: Rc<[Rc<PackedMove>]>,
    ) -> Fallible {
        const IMPURE: &str = "a rule, a handler or an invariant did two different things in the \
                              same situation; each must depend only on its arguments";
        for read in reads {
            let address = self.address_number(read);
            let new_node = self.nodes.len();
            if let ResultNode::Unknown = self.nodes[node] {
                self.nodes[node] = ResultNode::Reads(address, BTreeMap::new());
            }
            node = match &mut self.nodes[node] {
                ResultNode::Reads(known, next) if *known == address => {
                    *next.entry(content_at(state, address)).or_insert(new_node)
                }
                _ => return Err(IMPURE.into()),
            };
            self.nodes
                .extend((node == new_node).then_some(ResultNode::Unknown));
        }
        match std::mem::replace(&mut self.nodes[node], ResultNode::Gives(transitions)) {
            ResultNode::Unknown => Ok(()),
            _ => Err(IMPURE.into()),
        }
    }

    fn transition(&mut self, found: Move) -> PackedMove {
        for (workflow, _, moved) in &found.after.moves {
            self.coverage.add_transition(workflow, moved);
        }
        let writes = found.after.tables.writes().map(|(address, content)| {
            let address = self.address_number(address);
            (
                address,
                content.map_or(0, |content| self.addresses[address].number(content)),
            )
        });
        PackedMove {
            writes: writes.collect(),
            what: found.what,
            outcome: found.outcome,
            is_due: found.is_due,
            breach: found.breach,
            breach_if_last: found.breach_if_last,
        }
    }

    fn address_number(&mut self, address: &Address) -> usize {
        if let Some(&number) = self.address_numbers.get(address) {
            return number;
        }
        self.address_numbers
            .insert(address.clone(), self.addresses.len());
        self.addresses.push(KnownAddress {
            address: address.clone(),
            contents: Vec::new(),
            numbers: HashMap::new(),
            roots: BTreeMap::new(),
        });
        self.addresses.len() - 1
    }
}

impl KnownAddress {
    fn number(&mut self, content: &Rc<dyn Content>) -> u32 {
        *self
            .numbers
            .entry(content.canonical_text())
            .or_insert_with(|| {
                self.contents
                    .push((content.clone(), actions(&**content).into()));
                self.contents.len() as u32
            })
    }
}
