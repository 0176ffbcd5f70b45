//! Which pages a visit requests, and the think times between them.

use std::sync::Arc;

use corewise_model::text::BadInput;
use rand::RngExt;
use rand_distr::Exp1;
use rand_distr::weighted::WeightedAliasIndex;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::page::{Page, Script, ThinkTime};
use crate::pick::{Pick, Picker, by_weight};
use crate::sequences::Sequences;
use crate::site::spec::Site;
use crate::site::{fileset, support};
use crate::step::Step;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Browsing {
    Scripts { steps: Vec<Step>, scripts: Vec<Script>, pick: Pick },
    Static(Site),
    Support { site: Site, replaced: f64 },
}

/// The mean size and duration of a visit. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VisitMeans {
    pub pages: f64,
    pub requests: f64,
    /// The time from its first request to its last, if the server took no time.
    pub length: f64,
    /// The think time after its last page, which only a user who comes back spends.
    pub last_think: f64,
}

impl Browsing {
    pub(crate) fn means(&self) -> VisitMeans {
        let generated = |pages: f64, requests: f64, pause: f64, think: ThinkTime| VisitMeans {
            pages,
            requests: pages * requests,
            length: pages * pause + (pages - 1.0) * think.mean(),
            last_think: think.mean(),
        };
        match self {
            Self::Static(_) => {
                generated(fileset::PAGES_IN_VISIT, fileset::REQUESTS_IN_PAGE, fileset::PAUSE_IN_PAGE, fileset::THINK)
            }
            Self::Support { .. } => generated(support::PAGES_IN_VISIT, support::REQUESTS_IN_PAGE, 0.0, support::THINK),
            Self::Scripts { scripts, pick, .. } => {
                let shares = pick.shares(scripts.len());
                let mean = |of: &dyn Fn(&Script) -> f64| scripts.iter().map(of).zip(&shares).map(|(a, b)| a * b).sum();
                let thinking = |pages: &[Page]| pages.iter().map(|page| page.think.mean()).sum();
                VisitMeans {
                    pages: mean(&|script| script.len() as f64),
                    requests: mean(&|script| script.iter().map(|page| page.steps.len() as f64).sum()),
                    length: mean(&|script| thinking(&script[..script.len() - 1])),
                    last_think: mean(&|script| thinking(&script[script.len() - 1..])),
                }
            }
        }
    }

    /// Scripts that reach every class between them, or with `is_exhaustive` all scripts. Nothing in them repeats.
    pub(crate) fn probe(&self, is_exhaustive: bool) -> Vec<Script> {
        match self {
            Self::Static(_) => vec![fileset::Pages::probe()],
            Self::Support { site, replaced } => vec![support::Pages::new(*site, *replaced).probe()],
            Self::Scripts { steps, scripts, .. } => {
                let mut reached = std::collections::BTreeSet::new();
                let adds_class = |script: &&Script| {
                    let before = reached.len();
                    reached.extend(script.iter().flat_map(|page| &page.steps).map(|&step| &steps[step].class));
                    reached.len() > before || is_exhaustive
                };
                let once = |script: &Script| {
                    let mut pages = Vec::from_iter(script.iter().take_while(|page| !page.begins_repeat).cloned());
                    pages.dedup_by(|next, page| next.steps == page.steps);
                    pages
                };
                scripts.iter().filter(adds_class).map(once).collect()
            }
        }
    }
}

/// How far a visit has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VisitPosition {
    script: usize,
    next_page: usize,
    pages_left: usize,
    /// How many pages it is behind its place in the script; see [`Navigator::visit_in_progress`].
    pages_behind: usize,
    download: Option<usize>,
}

impl VisitPosition {
    pub fn is_at_start(&self) -> bool {
        self.next_page == 0
    }

    pub fn is_at_end(&self) -> bool {
        self.pages_left == 0 && self.download.is_none()
    }

    pub fn is_behind(&self) -> bool {
        self.pages_behind > 0 && !self.is_at_end()
    }

    /// Makes the next page one of those that it is behind by.
    pub fn catch_up(&mut self) {
        (self.pages_behind, self.pages_left) = (self.pages_behind - 1, self.pages_left + 1);
    }
}

/// Chooses the pages of one event loop's visits. Its clones share the large tables.
#[derive(Clone)]
pub(crate) enum Navigator {
    /// `pauses` are for visitors who leave after their last page, and for those who think and return.
    Scripts {
        scripts: Arc<[Script]>,
        picker: Picker,
        pauses: [Option<Arc<ThinkingPositions>>; 2],
    },
    Static(Arc<fileset::Pages>),
    Support(Arc<support::Pages>),
}

/// Where in their scripts the thinking visitors are: each script and page, weighted by its think time.
pub(crate) struct ThinkingPositions {
    after: Vec<(usize, usize)>,
    choice: WeightedAliasIndex<f64>,
}

impl ThinkingPositions {
    /// None if no script has a pause.
    fn of(scripts: &[Script], pick: &Pick, returning: bool) -> Option<Self> {
        let pages =
            |script: usize| (0..scripts[script].len() - usize::from(!returning)).map(move |page| (script, page));
        let (after, shares): (Vec<_>, _) = ((0..scripts.len()).flat_map(pages).collect(), pick.shares(scripts.len()));
        let choice = by_weight(after.iter().map(|&(script, page)| shares[script] * scripts[script][page].think.mean()));
        choice.ok().map(|choice| Self { after, choice })
    }
}

impl Navigator {
    pub fn new(browsing: &Browsing, sequences: &Sequences) -> Result<Self, BadInput> {
        match browsing {
            Browsing::Static(site) => fileset::Pages::new(*site).map(|pages| Self::Static(pages.into())),
            Browsing::Support { site, replaced } => Ok(Self::Support(support::Pages::new(*site, *replaced).into())),
            Browsing::Scripts { scripts, pick, .. } => {
                let pauses =
                    [false, true].map(|returning| ThinkingPositions::of(scripts, pick, returning).map(Arc::new));
                let picker = pick.picker(scripts.len(), sequences)?;
                Ok(Self::Scripts { scripts: scripts[..].into(), picker, pauses })
            }
        }
    }

    /// Runs each of `scripts` once, in order.
    pub fn through(scripts: &[Script]) -> Self {
        Self::Scripts { scripts: scripts.into(), picker: Picker::from_first(scripts.len()), pauses: [None, None] }
    }

    pub fn begin(&mut self, random: &mut Pcg64Mcg) -> VisitPosition {
        // Each page is the last with the same chance.
        let mut pages = |mean: f64| 1 + (random.sample::<f64, _>(Exp1) / -(1.0 - 1.0 / mean).ln()) as usize;
        let (script, pages_left) = match self {
            Self::Static(_) => (0, pages(fileset::PAGES_IN_VISIT)),
            Self::Support(_) => (0, pages(support::PAGES_IN_VISIT)),
            Self::Scripts { scripts, picker, .. } => {
                let script = picker.next(random);
                (script, scripts[script].len())
            }
        };
        VisitPosition { script, pages_left, ..VisitPosition::default() }
    }

    /// Draws a visit that began before the trial, and the time until its next page. A script's later pages may need
    /// what its first ones set, so the visit is behind its place: unless it catches up, it requests its first pages, with
    /// the think times of its remaining ones.
    /// `returning` is whether a visitor thinks after the last page too.
    pub fn visit_in_progress(&mut self, returning: bool, random: &mut Pcg64Mcg) -> (VisitPosition, f64) {
        match self {
            Self::Static(_) => (self.begin(random), fileset::THINK.draw_remaining(random)),
            Self::Support(_) => (self.begin(random), support::THINK.draw_remaining(random)),
            Self::Scripts { scripts, pauses, .. } => {
                let Some(pauses) = &pauses[usize::from(returning)] else { return Default::default() };
                let (script, page) = pauses.after[random.sample(&pauses.choice)];
                let pages_left = scripts[script].len() - 1 - page;
                // It need not catch up with the earlier times through a script that repeats.
                let pages_behind =
                    page + 1 - scripts[script][..=page].iter().rposition(|it| it.begins_repeat).unwrap_or(0);
                let position = VisitPosition { script, pages_left, pages_behind, ..VisitPosition::default() };
                (position, scripts[script][page].think.draw_remaining(random))
            }
        }
    }

    /// The set-up that the user of this visit needs.
    pub fn setup_of(&self, position: &VisitPosition) -> Option<usize> {
        if let Self::Scripts { scripts, .. } = self { scripts[position.script][0].setup } else { None }
    }

    /// Replaces `page`, the one just seen, with the next of a visit that is not at its end.
    pub fn next_page(&self, position: &mut VisitPosition, page: &mut Page, random: &mut Pcg64Mcg) {
        page.steps.clear();
        if let Some(download) = position.download.take() {
            page.steps.push(download);
            page.think = support::THINK;
            return;
        }
        match self {
            Self::Static(pages) => pages.draw(page, random),
            Self::Support(pages) => {
                position.download = pages.draw(page, random);
                page.think = if position.download.is_some() { ThinkTime::None } else { support::THINK };
            }
            Self::Scripts { scripts, .. } => {
                page.steps.extend(&scripts[position.script][position.next_page].steps);
                page.begins_repeat = scripts[position.script][position.next_page].begins_repeat;
                page.think = scripts[position.script][position.next_page + position.pages_behind].think;
            }
        }
        (position.next_page, position.pages_left) = (position.next_page + 1, position.pages_left - 1);
    }
}
