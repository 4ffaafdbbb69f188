//! Money that is turned away: every fact is applied, compensated or listed, once.

mod allowing;
mod bills;
mod desk;
mod orders;

mod creating;
mod hidden;
mod linked;
mod listing;
mod model;
mod parking;
mod parking_bounds;
mod pruning;
mod refusals;
mod renaming;
mod sequences;
mod swallowing;
mod way_back;
