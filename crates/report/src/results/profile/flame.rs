//! A flame graph of one profile, coloured by how its costs differ from another's.

use std::collections::BTreeMap;

use corewise_model::measurement::Measurement;
use corewise_model::profile::CodeLayer;
use corewise_model::profile_costs::ProfileCosts;
use serde::Serialize;

use crate::charts::chart::Section;
use crate::format::plural;

/// These two limits bound the report's size, whatever the profile.
const MAX_BOXES: usize = 1200;
const MAX_NAME_LENGTH: usize = 160;
/// A call chain longer than these two together loses its middle frames, which say least.
const OUTER_FRAMES: usize = 12;
const INNER_FRAMES: usize = 44;
/// In percent of the graph's width: a narrower box is under a pixel wide, or too narrow for a label.
const MIN_WIDTH: f64 = 0.1;
const MIN_LABELLED_WIDTH: f64 = 2.0;
/// The rows drawn below the deepest label. A thin, deep chain would otherwise leave most of the graph empty.
const UNLABELLED_ROWS: usize = 3;

/// The flame graph of the trial on `many` cores, or None if it has no profile. It is coloured by the change from `few`
/// cores if that trial has a comparable profile, and otherwise by layer.
pub fn flame(few: Option<&Measurement>, many: &Measurement) -> Option<Section> {
    let many = ProfileCosts::of(many)?;
    let few = few.and_then(ProfileCosts::of).filter(|few| few.is_comparable_to(&many));
    let mut root = CallNode::default();
    root.add(many, |node| &mut node.samples);
    few.into_iter().for_each(|few| root.add(few, |node| &mut node.baseline_samples));

    let mut placed = Vec::new();
    root.place(0, 0, &mut placed);
    placed.retain(|one| many.share(one.node.samples).0 * 100.0 >= MIN_WIDTH);
    let labelled = placed.iter().filter(|one| many.share(one.node.samples).0 * 100.0 >= MIN_LABELLED_WIDTH);
    let deepest = labelled.map(|one| one.row).max().unwrap_or_default();
    placed.retain(|one| one.row <= deepest + UNLABELLED_ROWS);
    // A caller is at least as wide as what it calls and comes before it, so none is dropped from above a box.
    placed.sort_by_key(|one| std::cmp::Reverse(one.node.samples));
    placed.truncate(MAX_BOXES);
    let boxes: Vec<_> = placed.iter().map(|one| one.to_box(few, many, placed.len())).collect();
    let rows = boxes.iter().map(|one| one.row + 1).max().unwrap_or_default();

    let (title, colours) = match few {
        Some(_) => (
            "Where the cost per request changed",
            " Its colour compares its cost per request with the first profile's.",
        ),
        None => ("Where the CPU time goes", ""),
    };
    let note = format!(
        "Each box is a function, with those that it calls below it. Its width is its share of {}{}.{colours} \
         Point at a box for its figures.",
        plural(many.profile.samples(), "sample"),
        if many.profile.with_kernel { "" } else { ", which leave the kernel out" }
    );
    let graph = FlameGraph { rows, compared: few.is_some(), boxes };
    Some(Section::new(title, note, Vec::new()).with_figure("flame.html", &graph))
}

#[derive(Serialize)]
struct FlameGraph {
    rows: usize,
    compared: bool,
    boxes: Vec<FlameBox>,
}

#[derive(Serialize)]
struct FlameBox {
    /// In percent of the graph's width, as is `width`.
    x: f64,
    width: f64,
    row: usize,
    style: &'static str,
    label: Option<String>,
    hover: String,
}

/// A frame's name and layer. A tier, or the mark for omitted frames, has no layer.
type FrameKey = (String, Option<CodeLayer>);

/// A function on one call path, with all that it calls.
#[derive(Default)]
struct CallNode {
    samples: u64,
    baseline_samples: u64,
    callees: BTreeMap<FrameKey, CallNode>,
}

struct PlacedNode<'a> {
    key: &'a FrameKey,
    node: &'a CallNode,
    /// The number of samples to the left of its box.
    offset: u64,
    row: usize,
}

impl CallNode {
    fn add(&mut self, costs: ProfileCosts, side: fn(&mut Self) -> &mut u64) {
        for (tier, frames, samples) in costs.profile.stacks() {
            let mut path: Vec<FrameKey> = frames.iter().map(|frame| (frame.name(), Some(frame.layer))).collect();
            if path.len() > OUTER_FRAMES + 1 + INNER_FRAMES {
                path.splice(OUTER_FRAMES..path.len() - INNER_FRAMES, [("…".to_owned(), None)]);
            }
            let mut node = &mut *self;
            for key in [(tier.to_owned(), None)].into_iter().chain(path) {
                node = node.callees.entry(key).or_default();
                *side(node) += samples;
            }
        }
    }

    fn place<'a>(&'a self, mut offset: u64, row: usize, placed: &mut Vec<PlacedNode<'a>>) {
        for (key, node) in self.callees.iter().filter(|(_, node)| node.samples > 0) {
            placed.push(PlacedNode { key, node, offset, row });
            node.place(offset, row + 1, placed);
            offset += node.samples;
        }
    }
}

impl PlacedNode<'_> {
    fn to_box(&self, few: Option<ProfileCosts>, many: ProfileCosts, comparisons: usize) -> FlameBox {
        let (CallNode { samples, baseline_samples, .. }, (name, layer)) = (self.node, self.key);
        let cut = if name.chars().count() > MAX_NAME_LENGTH { "…" } else { "" };
        let name = name.chars().take(MAX_NAME_LENGTH).collect::<String>() + cut;
        let change = few.map(|few| many.change(*samples, &few, *baseline_samples, comparisons));
        let doubled = |rise: f64| many.per_request(*samples).is_some_and(|cost| rise >= cost / 2.0);
        let (style, mark, remark) = match (change, layer) {
            (Some(Some(rise)), _) if doubled(rise) => ("doubled", "▲▲ ", ""),
            (Some(Some(rise)), _) if rise > 0.0 => ("costlier", "▲ ", ""),
            (Some(Some(_)), _) => ("cheaper", "▼ ", ""),
            (Some(None), _) => ("unchanged", "", " (within sampling noise)"),
            (None, None) => ("unchanged", "", ""),
            (None, Some(CodeLayer::Application)) => ("application", "", " in the application"),
            (None, Some(CodeLayer::Library)) => ("library", "", " in a library"),
            (None, Some(CodeLayer::Kernel)) => ("kernel", "", " in the kernel"),
        };
        let cost = |costs: ProfileCosts, samples| Some(costs.profile.unit.readable(costs.per_request(samples)?));
        let before =
            few.and_then(|few| cost(few, *baseline_samples)).map(|cost| format!("{cost} → ")).unwrap_or_default();
        let costs = cost(many, *samples).map(|after| format!(", {before}{after} per request")).unwrap_or_default();
        let percent = |samples| (many.share(samples).0 * 1e5).round() / 1e3;
        FlameBox {
            x: percent(self.offset),
            width: percent(*samples),
            row: self.row,
            style,
            label: (percent(*samples) >= MIN_LABELLED_WIDTH).then(|| format!("{mark}{name}")),
            hover: format!("{name}\n{} of the samples{costs}{remark}", many.share(*samples)),
        }
    }
}
