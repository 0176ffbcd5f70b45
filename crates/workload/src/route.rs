//! Which pages a visit asks for, and how long its visitor thinks between them.

use std::sync::Arc;

use corewise_model::text::BadInput;
use rand::RngExt;
use rand_distr::Exp1;
use rand_distr::weighted::WeightedAliasIndex;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::pick::{Pick, Picker, by_weight};
use crate::site::{Site, fileset, support};
use crate::step::Step;
use crate::turns::Turns;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Browsing {
    Scripts { steps: Vec<Step>, scripts: Vec<Script>, pick: Pick },
    Static(Site),
    Support { site: Site, replaced: f64 },
}

pub type Script = Vec<Page>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// The page itself, and then its embedded files.
    pub(crate) steps: Vec<usize>,
    /// In seconds, as all times here.
    pub(crate) before_embedded: f64,
    /// After its last answer.
    pub(crate) think: Think,
}

impl Page {
    pub(crate) fn of(steps: Vec<usize>) -> Self {
        Self { steps, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Think {
    #[default]
    None,
    Fixed(f64),
    Exponential(f64),
}

impl Think {
    fn mean(self) -> f64 {
        match self {
            Self::None => 0.0,
            Self::Fixed(mean) | Self::Exponential(mean) => mean,
        }
    }

    pub fn draw(self, random: &mut Pcg64Mcg) -> f64 {
        if let Self::Exponential(mean) = self { mean * random.sample::<f64, _>(Exp1) } else { self.mean() }
    }

    /// What is left of it for a visitor who is met while thinking.
    fn draw_rest(self, random: &mut Pcg64Mcg) -> f64 {
        if let Self::Fixed(time) = self { time * random.random::<f64>() } else { self.draw(random) }
    }
}

/// The means of one visit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    pub pages: f64,
    pub requests: f64,
    /// From its first request to its last, if the server took no time.
    pub length: f64,
    /// The think time after its last page, which only a user who comes back spends.
    pub rest: f64,
}

impl Browsing {
    pub(crate) fn shape(&self) -> Shape {
        let generated = |pages: f64, requests: f64, pause: f64, think: Think| Shape {
            pages,
            requests: pages * requests,
            length: pages * pause + (pages - 1.0) * think.mean(),
            rest: think.mean(),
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
                Shape {
                    pages: mean(&|script| script.len() as f64),
                    requests: mean(&|script| script.iter().map(|page| page.steps.len() as f64).sum()),
                    length: mean(&|script| thinking(&script[..script.len() - 1])),
                    rest: mean(&|script| thinking(&script[script.len() - 1..])),
                }
            }
        }
    }

    /// Scripts that reach every class between them.
    pub(crate) fn probe(&self) -> Vec<Script> {
        match self {
            Self::Static(_) => vec![fileset::Pages::probe()],
            Self::Support { site, replaced } => vec![support::Pages::new(*site, *replaced).probe()],
            Self::Scripts { steps, scripts, .. } => {
                let mut reached = std::collections::BTreeSet::new();
                let adds_class = |script: &&Script| {
                    let before = reached.len();
                    reached.extend(script.iter().flat_map(|page| &page.steps).map(|&step| &steps[step].class));
                    reached.len() > before
                };
                scripts.iter().filter(adds_class).cloned().collect()
            }
        }
    }
}

/// How far a visit has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    script: usize,
    next_page: usize,
    pages_left: usize,
    /// How many pages further on its pauses are taken from.
    ahead: usize,
    download: Option<usize>,
}

impl Place {
    pub fn is_at_start(&self) -> bool {
        self.next_page == 0
    }

    pub fn is_at_end(&self) -> bool {
        self.pages_left == 0 && self.download.is_none()
    }
}

/// One loop's way through the pages. Its copies share all that is large.
#[derive(Clone)]
pub(crate) enum Route {
    Scripts { scripts: Arc<[Script]>, picker: Picker, pauses: Option<Arc<Pauses>> },
    Static(Arc<fileset::Pages>),
    Support(Arc<support::Pages>),
}

/// Where in their scripts the thinking visitors are: each script and page, as often as its pause is long.
pub(crate) struct Pauses {
    after: Vec<(usize, usize)>,
    choice: WeightedAliasIndex<f64>,
}

impl Pauses {
    /// None if no script has a pause.
    fn of(scripts: &[Script], pick: &Pick, returning: bool) -> Option<Self> {
        let pages =
            |script: usize| (0..scripts[script].len() - usize::from(!returning)).map(move |page| (script, page));
        let (after, shares): (Vec<_>, _) = ((0..scripts.len()).flat_map(pages).collect(), pick.shares(scripts.len()));
        let choice = by_weight(after.iter().map(|&(script, page)| shares[script] * scripts[script][page].think.mean()));
        choice.ok().map(|choice| Self { after, choice })
    }
}

impl Route {
    /// `returning` is whether a visitor thinks after the last page too.
    pub fn new(browsing: &Browsing, returning: bool, turns: &Turns) -> Result<Self, BadInput> {
        match browsing {
            Browsing::Static(site) => fileset::Pages::new(*site).map(|pages| Self::Static(pages.into())),
            Browsing::Support { site, replaced } => Ok(Self::Support(support::Pages::new(*site, *replaced).into())),
            Browsing::Scripts { scripts, pick, .. } => {
                let pauses = Pauses::of(scripts, pick, returning).map(Arc::new);
                Ok(Self::Scripts { scripts: scripts[..].into(), picker: pick.picker(scripts.len(), turns)?, pauses })
            }
        }
    }

    /// Runs each of `scripts` once, in order.
    pub fn through(scripts: &[Script]) -> Self {
        Self::Scripts { scripts: scripts.into(), picker: Picker::from_first(scripts.len()), pauses: None }
    }

    pub fn begin(&mut self, random: &mut Pcg64Mcg) -> Place {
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
        Place { script, pages_left, ..Place::default() }
    }

    /// A visit that was under way before the trial, and the time until its next page. A script's later pages may need
    /// what its first ones set, so it asks for its first pages, at the times of those that it had left.
    pub fn under_way(&mut self, random: &mut Pcg64Mcg) -> (Place, f64) {
        match self {
            Self::Static(_) => (self.begin(random), fileset::THINK.draw_rest(random)),
            Self::Support(_) => (self.begin(random), support::THINK.draw_rest(random)),
            Self::Scripts { pauses: None, .. } => (Place::default(), 0.0),
            Self::Scripts { scripts, pauses: Some(pauses), .. } => {
                let (script, page) = pauses.after[random.sample(&pauses.choice)];
                let place =
                    Place { script, pages_left: scripts[script].len() - 1 - page, ahead: page + 1, ..Place::default() };
                (place, scripts[script][page].think.draw_rest(random))
            }
        }
    }

    /// Replaces `page`, the one just seen, with the next of a visit that is not at its end.
    pub fn turn(&self, place: &mut Place, page: &mut Page, random: &mut Pcg64Mcg) {
        page.steps.clear();
        if let Some(download) = place.download.take() {
            page.steps.push(download);
            page.think = support::THINK;
            return;
        }
        match self {
            Self::Static(pages) => pages.draw(page, random),
            Self::Support(pages) => {
                place.download = pages.draw(page, random);
                page.think = if place.download.is_some() { Think::None } else { support::THINK };
            }
            Self::Scripts { scripts, .. } => {
                page.steps.extend(&scripts[place.script][place.next_page].steps);
                page.think = scripts[place.script][place.next_page + place.ahead].think;
            }
        }
        (place.next_page, place.pages_left) = (place.next_page + 1, place.pages_left - 1);
    }
}
