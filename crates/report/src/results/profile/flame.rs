//! A flame graph of one profile, coloured by layer and by how its costs differ from another's.

use std::collections::BTreeMap;

use corewise_model::measurement::Measurement;
use corewise_model::profile::{CodeLayer, StackFrame};
use corewise_model::profile_costs::ProfileCosts;
use corewise_model::text::keep_end;
use serde::Serialize;

use crate::charts::chart::Section;
use crate::format::plural;

/// These two limits bound the report's size, whatever the profile.
const MAX_BOXES: usize = 1200;
const MAX_NAME_LENGTH: usize = 160;
/// A call chain longer than these two together loses its middle frames, which say least.
const OUTER_FRAMES: usize = 12;
const INNER_FRAMES: usize = 44;
/// A longer run of framework frames that leads to the user's code keeps only its ends.
const MAX_FRAMEWORK_FRAMES: usize = 4;
/// About how many characters fit across the page. Where the script runs, it fits the labels exactly.
const CHARACTERS_PER_ROW: f64 = 120.0;
/// In percent of the graph's width: a narrower box is under a pixel wide, or too narrow for a label.
const MIN_WIDTH: f64 = 0.1;
const MIN_LABELLED_WIDTH: f64 = 2.0;
/// The rows drawn below the deepest label. A thin, deep chain would otherwise leave most of the graph empty.
const UNLABELLED_ROWS: usize = 3;

/// The flame graph of the trial on `many` cores, or None if it has no profile. A box is coloured by its layer,
/// unless `few` cores have a comparable profile in which its cost clearly differs.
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
    placed.sort_by_key(|one| (one.row, one.offset));
    let to_boxes = |row: &[PlacedNode]| row.iter().map(|one| one.to_box(few, many, placed.len())).collect();
    let rows: Vec<Vec<_>> = placed.chunk_by(|one, next| one.row == next.row).map(to_boxes).collect();

    let has_changes = rows.iter().flatten().any(|one| !one.mark.is_empty());
    let (title, colours) = match (few, has_changes) {
        (Some(_), true) => (
            "Where the cost per request changed",
            " It is red or blue if its cost per request differs from the first profile's.",
        ),
        (Some(_), false) => {
            ("Where the CPU time goes", " No cost per request clearly differs from the first profile's.")
        }
        (None, _) => ("Where the CPU time goes", ""),
    };
    let note = format!(
        "Each box is a function, with those that it calls below it. Its width is its share of {}{}.{colours} \
         A box named … stands for frames that are left out. Point at a box for its figures.",
        plural(many.profile.samples(), "sample"),
        if many.profile.with_kernel { "" } else { ", which leave the kernel out" }
    );
    let graph = FlameGraph { compared: has_changes, rows };
    Some(Section::new(title, note, Vec::new()).with_figure("flame.html", &graph))
}

#[derive(Serialize)]
struct FlameGraph {
    compared: bool,
    rows: Vec<Vec<FlameBox>>,
}

#[derive(Serialize)]
struct FlameBox {
    /// In percent of the graph's width, as is `width`.
    x: f64,
    width: f64,
    classes: String,
    /// What stands before the label, to show a change in cost without colour.
    mark: &'static str,
    label: Option<String>,
    hover: String,
}

/// What makes two frames one box.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct FrameKey {
    name: String,
    /// None for a tier, and for the mark of omitted frames.
    layer: Option<CodeLayer>,
    /// Its file and line, if a runtime gave them.
    place: Option<String>,
}

impl FrameKey {
    fn plain(name: &str) -> Self {
        Self { name: name.to_owned(), layer: None, place: None }
    }

    /// In a profile that `has_runtime`, a native program is that runtime or a service, and not the user's code.
    fn of(frame: &StackFrame, has_runtime: bool) -> Self {
        let is_foreign = has_runtime && frame.source.is_none() && frame.layer == CodeLayer::Application;
        let place = frame.source.as_ref().and_then(|source| {
            Some(format!("{}{}", source.file.as_ref()?, source.line.map(|line| format!(":{line}")).unwrap_or_default()))
        });
        Self { name: frame.name(), layer: Some(if is_foreign { CodeLayer::Library } else { frame.layer }), place }
    }
}

/// The boxes of a call chain, outermost first.
fn path(frames: &[&StackFrame], has_runtime: bool) -> Vec<FrameKey> {
    let (mut path, mut run_start) = (Vec::new(), 0);
    for key in frames.iter().map(|frame| FrameKey::of(frame, has_runtime)) {
        if has_runtime && key.layer == Some(CodeLayer::Application) {
            if path.len() - run_start > MAX_FRAMEWORK_FRAMES {
                path.splice(run_start + 1..path.len() - 1, [FrameKey::plain("…")]);
            }
            run_start = path.len() + 1;
        }
        path.push(key);
    }
    // The user's innermost function stays, unless it is very deep itself.
    let outer = run_start.clamp(OUTER_FRAMES, INNER_FRAMES);
    if path.len() > outer + 1 + INNER_FRAMES {
        path.splice(outer..path.len() - INNER_FRAMES, [FrameKey::plain("…")]);
    }
    path
}

/// At most `length` characters of a name, on one line. The end is kept, since it tells qualified names apart.
fn end_of(name: &str, length: usize) -> String {
    keep_end(name, length).replace(char::is_control, " ")
}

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
        let has_runtime = costs.profile.frames.iter().any(|frame| frame.source.is_some());
        for (tier, frames, samples) in costs.profile.stacks() {
            let mut node = &mut *self;
            for key in [FrameKey::plain(tier)].into_iter().chain(path(&frames, has_runtime)) {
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
        let (CallNode { samples, baseline_samples, .. }, FrameKey { name, layer, place }) = (self.node, self.key);
        let place = place.as_ref().map(|place| format!("\n{}", end_of(place, MAX_NAME_LENGTH))).unwrap_or_default();
        let change = few.map(|few| many.change(*samples, &few, *baseline_samples, comparisons));
        let doubled = |rise: f64| many.per_request(*samples).is_some_and(|cost| rise >= cost / 2.0);
        let (changed, mark, noise) = match change {
            Some(Some(rise)) if doubled(rise) => (" doubled", "▲▲ ", ""),
            Some(Some(rise)) if rise > 0.0 => (" costlier", "▲ ", ""),
            Some(Some(_)) => (" cheaper", "▼ ", ""),
            Some(None) => ("", "", " (within sampling noise)"),
            None => ("", "", ""),
        };
        let (class, whose) = match layer {
            None => ("plain", ""),
            Some(CodeLayer::Application) => ("application", ", in the application"),
            Some(CodeLayer::Library) => ("library", ", in a library or another program"),
            Some(CodeLayer::Kernel) => ("kernel", ", in the kernel"),
        };
        let cost = |costs: ProfileCosts, samples| Some(costs.profile.unit.readable(costs.per_request(samples)?));
        let before =
            few.and_then(|few| cost(few, *baseline_samples)).map(|cost| format!("{cost} → ")).unwrap_or_default();
        let costs = cost(many, *samples).map(|after| format!(", {before}{after} per request")).unwrap_or_default();
        let percent = |samples| (many.share(samples).0 * 1e5).round() / 1e3;
        let room = (many.share(*samples).0 * CHARACTERS_PER_ROW) as usize;
        let (name, share) = (end_of(name, MAX_NAME_LENGTH), many.share(*samples));
        FlameBox {
            x: percent(self.offset),
            width: percent(*samples),
            classes: format!("{class}{changed}"),
            mark,
            label: (percent(*samples) >= MIN_LABELLED_WIDTH)
                .then(|| end_of(&name, room.saturating_sub(mark.chars().count()).max(1))),
            hover: format!("{name}{place}\n{share} of the samples{costs}{noise}{whose}"),
        }
    }
}
