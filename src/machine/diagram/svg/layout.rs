//! Gives coordinates, in pixels, to the rows' states, labels and arrows.

use super::annotations::Caption;
use super::layers::Layers;
use super::spread::{Wish, spread};
use super::{Arrow, Captions, Graph};

pub const STATE_FONT: f64 = 14.0;
pub const LABEL_FONT: f64 = 12.0;
pub const LINE_HEIGHT: f64 = 15.0;
pub const LOOP_WIDTH: f64 = 26.0;
/// The room above the initial state for its dot and arrow.
pub const START_HEIGHT: f64 = 32.0;
const STATE_HEIGHT: f64 = 36.0;
const MARGIN: f64 = 16.0;
const SLOT_GAP: f64 = 22.0;
const PORT_GAP: f64 = 16.0;
const ROUNDS: usize = 24;

/// A rectangle, by its centre.
#[derive(Clone, Copy, Default)]
pub struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

/// The upright stretch on which an arrow crosses one row.
#[derive(Clone, Copy)]
pub struct Run {
    pub x: f64,
    pub from_y: f64,
    pub to_y: f64,
}

pub struct Route {
    /// From source to target. Empty for a self-loop.
    pub runs: Vec<Run>,
    pub label: Rect,
}

pub struct Layout {
    pub width: f64,
    pub height: f64,
    pub states: Vec<Rect>,
    /// By arrow.
    pub routes: Vec<Route>,
}

impl Layout {
    pub(super) fn new(graph: &Graph, arrows: &[Arrow], captions: &Captions) -> Self {
        let states = graph.states().len();
        let layers = Layers::new(states, graph.declaration.initial, arrows);
        let mut sheet = Sheet::measure(layers, arrows, captions);
        sheet.place_across(states);
        sheet.straighten();
        let width = sheet.fit_across();
        let height = sheet.place_down();
        let routes = sheet.layers.routes.iter().zip(arrows).zip(&captions.arrows);
        Self {
            width,
            height,
            states: sheet.rects[..states].to_vec(),
            routes: routes
                .map(|((slots, arrow), lines)| sheet.route(slots, arrow, lines))
                .collect(),
        }
    }
}

/// The slots, while they are being placed.
struct Sheet {
    layers: Layers,
    /// By slot: a state, a label, or a point where an arrow only passes.
    rects: Vec<Rect>,
    /// By slot: the room that a self-loop and its label take to the right.
    loop_widths: Vec<f64>,
    row_heights: Vec<f64>,
}

impl Sheet {
    fn measure(layers: Layers, arrows: &[Arrow], captions: &Captions) -> Self {
        let mut rects = vec![Rect::default(); layers.slots.len()];
        let mut loop_widths = vec![0.0; rects.len()];
        let mut row_heights = vec![0.0_f64; layers.rows.len()];
        for ((&name, slot), rect) in captions.states.iter().zip(&layers.slots).zip(&mut rects) {
            let ports = slot.above.len().max(slot.below.len()) as f64;
            rect.width = (text_width(name, STATE_FONT) + 28.0).max((ports + 1.0) * PORT_GAP);
            rect.height = STATE_HEIGHT;
            row_heights[slot.row] = STATE_HEIGHT;
        }
        for ((route, arrow), lines) in layers.routes.iter().zip(arrows).zip(&captions.arrows) {
            let (slot, label) = (label_slot(route), label_size(lines));
            if arrow.from == arrow.to {
                loop_widths[slot] = LOOP_WIDTH + label.width;
            } else {
                rects[slot] = label;
            }
            let height = &mut row_heights[layers.slots[slot].row];
            *height = height.max(label.height);
        }
        Self {
            layers,
            rects,
            loop_widths,
            row_heights,
        }
    }

    /// Draws each slot toward those it is joined to, row by row.
    fn place_across(&mut self, states: usize) {
        let rows = &self.layers.rows;
        for round in 0..ROUNDS {
            for row in rows.iter().chain(rows.iter().rev()) {
                let wishes = row.iter().map(|&slot| self.wish(slot, states, round));
                for (x, &slot) in spread(wishes).into_iter().zip(row) {
                    self.rects[slot].x = x;
                }
            }
        }
    }

    /// Lines up each arrow's slots, in stretches as long as their neighbours leave room for.
    fn straighten(&mut self) {
        let mut neighbours = vec![(None, None); self.rects.len()];
        for &[left, right] in self.layers.rows.iter().flat_map(|row| row.array_windows()) {
            (neighbours[left].1, neighbours[right].0) = (Some(right), Some(left));
        }
        // An arrow that moves makes room for the next, so this goes round more than once.
        for route in std::iter::repeat_n(&self.layers.routes, ROUNDS / 4).flatten() {
            let mut rest = route.get(1..route.len() - 1).unwrap_or_default();
            while let Some(&first) = rest.first() {
                let (mut min, mut max, mut length) = (f64::MIN, f64::MAX, 0);
                for &slot in rest {
                    let (left, right) = neighbours[slot];
                    let low = left.map_or(min, |left| {
                        min.max(self.rects[left].x + self.distance(left, slot))
                    });
                    let high = right.map_or(max, |right| {
                        max.min(self.rects[right].x - self.distance(slot, right))
                    });
                    if low > high && length > 0 {
                        break;
                    }
                    (min, max, length) = (low, high, length + 1);
                }
                let x = self.rects[first].x.max(min).min(max);
                for &slot in &rest[..length] {
                    self.rects[slot].x = x;
                }
                rest = &rest[length..];
            }
        }
    }

    /// The least distance between the centres of two neighbours.
    fn distance(&self, left: usize, right: usize) -> f64 {
        self.rects[left].width.midpoint(self.rects[right].width) + self.loop_widths[left] + SLOT_GAP
    }

    /// Moves everything to start at the margin. Returns the picture's width.
    fn fit_across(&mut self) -> f64 {
        let lefts = self.rects.iter().map(|rect| rect.x - rect.width / 2.0);
        let shift = MARGIN - lefts.fold(f64::INFINITY, f64::min);
        let mut right = 0.0_f64;
        for (rect, loop_width) in self.rects.iter_mut().zip(&self.loop_widths) {
            rect.x += shift;
            right = right.max(rect.x + rect.width / 2.0 + loop_width);
        }
        right + MARGIN
    }

    fn wish(&self, slot: usize, states: usize, round: usize) -> Wish {
        let (rect, joined) = (self.rects[slot], &self.layers.slots[slot]);
        let (mut sum, mut weight) = (0.0, 0.0);
        for &other in joined.above.iter().chain(&joined.below) {
            // Long arrows pull hardest, so they run straight and bend only near their ends.
            let mut pull = if slot.min(other) < states { 1.0 } else { 4.0 };
            let x = self.rects[other].x;
            if round >= ROUNDS / 2 {
                // Once things are roughly in place, one clear bend beats several slight ones.
                pull /= (x - rect.x).abs().max(0.5);
            }
            sum += pull * x;
            weight += pull;
        }
        let half = (rect.width + SLOT_GAP) / 2.0;
        Wish {
            x: if weight > 0.0 { sum / weight } else { rect.x },
            weight: weight.max(f64::EPSILON),
            left: half,
            right: half + self.loop_widths[slot],
        }
    }

    /// Stacks the rows, further apart where arrows travel far sideways. Returns the height.
    fn place_down(&mut self) -> f64 {
        let mut bottom = MARGIN;
        let mut gap = START_HEIGHT;
        for (row, height) in self.layers.rows.iter().zip(&self.row_heights) {
            let mut sideways = 0.0_f64;
            for &slot in row {
                self.rects[slot].y = bottom + gap + height / 2.0;
                for &next in &self.layers.slots[slot].below {
                    sideways = sideways.max((self.rects[next].x - self.rects[slot].x).abs());
                }
            }
            bottom += gap + height;
            gap = (18.0 + sideways / 5.0).min(90.0);
        }
        bottom + MARGIN
    }

    fn route(&self, slots: &[usize], arrow: &Arrow, lines: &[Caption]) -> Route {
        let mut label = self.rects[label_slot(slots)];
        if arrow.from == arrow.to {
            let size = label_size(lines);
            label.x += (label.width + size.width) / 2.0 + LOOP_WIDTH;
            (label.width, label.height) = (size.width, size.height);
            let runs = Vec::new();
            return Route { runs, label };
        }
        let down = (self.rects[arrow.to].y - self.rects[arrow.from].y).signum();
        let run = |&slot: &usize| {
            let Rect { x, y, .. } = self.rects[slot];
            let half = down * self.row_heights[self.layers.slots[slot].row] / 2.0;
            let (from_y, to_y) = (y - half, y + half);
            Run { x, from_y, to_y }
        };
        let mut runs: Vec<_> = slots.iter().map(run).collect();
        let last = slots.len() - 1;
        runs[0].x = self.port(arrow.from, slots[1]);
        runs[0].from_y = self.rects[arrow.from].y + down * STATE_HEIGHT / 2.0;
        runs[last].x = self.port(arrow.to, slots[last - 1]);
        runs[last].to_y = self.rects[arrow.to].y - down * STATE_HEIGHT / 2.0;
        Route { runs, label }
    }

    /// Where on a state's border the arrow through the slot `next` meets it, clear of the others.
    fn port(&self, state: usize, next: usize) -> f64 {
        let (rect, slot) = (self.rects[state], &self.layers.slots[state]);
        let side = if slot.above.contains(&next) {
            &slot.above
        } else {
            &slot.below
        };
        let x = self.rects[next].x;
        let to_the_left = side
            .iter()
            .filter(|&&other| self.rects[other].x < x)
            .count();
        let leftmost = rect.x - rect.width / 2.0 + (to_the_left + 1) as f64 * PORT_GAP;
        let rightmost = rect.x + rect.width / 2.0 - (side.len() - to_the_left) as f64 * PORT_GAP;
        // Slots are more than a port's gap apart, so clamping keeps the ports apart too.
        x.max(leftmost).min(rightmost)
    }
}

/// The slot next to the source, where a reader looks for a state's events. A self-loop has one slot.
fn label_slot(route: &[usize]) -> usize {
    *route.get(1).unwrap_or(&route[0])
}

fn label_size(lines: &[Caption]) -> Rect {
    let widths = lines.iter().map(|&line| text_width(line, LABEL_FONT));
    Rect {
        width: widths.fold(0.0, f64::max) + 8.0,
        height: lines.len() as f64 * LINE_HEIGHT + 2.0,
        ..Rect::default()
    }
}

fn text_width(caption: Caption, font_size: f64) -> f64 {
    caption.cells() as f64 * font_size * 0.61
}
