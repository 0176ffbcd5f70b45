//! The `static` workload: folders of 36 files, where a few folders and the small files get most of the requests.

use corewise_model::text::BadInput;
use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;
use rand_pcg::Pcg64Mcg;

use super::content::Content;
use super::file::{STATIC, SiteFile};
use super::spec::Site;
use crate::page::{Page, ThinkTime};
use crate::pick::by_weight;
use crate::step::Step;

const FOLDERS: usize = 20;
/// Each size class in KiB, with its share of the requests. Its nine files are one to nine times as large.
const SIZE_CLASSES: [(f64, f64); 4] = [(0.1, 0.35), (1.0, 0.5), (10.0, 0.14), (100.0, 0.01)];
const FILES_IN_CLASS: usize = 9;
const FILES_IN_FOLDER: usize = SIZE_CLASSES.len() * FILES_IN_CLASS;

pub const PAGES_IN_VISIT: f64 = 3.0;
pub(crate) const THINK: ThinkTime = ThinkTime::Fixed(3.0);
const BEFORE_EMBEDDED: f64 = 0.343;
const MAX_EMBEDDED: usize = 3;
pub const REQUESTS_IN_PAGE: f64 = 1.0 + MAX_EMBEDDED as f64 / 2.0;
pub const PAUSE_IN_PAGE: f64 = BEFORE_EMBEDDED * MAX_EMBEDDED as f64 / (MAX_EMBEDDED + 1) as f64;

pub(super) fn files(site: Site) -> Vec<SiteFile> {
    let file = |index: usize| {
        let (folder, class, times) = place(index);
        let bytes = (SIZE_CLASSES[class].0 * 1024.0 * times as f64).round() as usize;
        let content = Content::Noise { seed: site.seed.rotate_left(32) ^ index as u64, bytes };
        SiteFile { path: format!("/static/{folder}/{class}-{times}.bin"), content }
    };
    (0..site.count(FOLDERS) * FILES_IN_FOLDER).map(file).collect()
}

/// A file's folder from 1, its size class from 0, and how many times that class's size it is.
fn place(index: usize) -> (usize, usize, usize) {
    (index / FILES_IN_FOLDER + 1, index % FILES_IN_FOLDER / FILES_IN_CLASS, index % FILES_IN_CLASS + 1)
}

pub(crate) fn steps(site: Site) -> Vec<Step> {
    files(site).iter().map(|file| file.step(STATIC)).collect()
}

/// Draws pages from [`steps`].
pub(crate) struct Pages(WeightedAliasIndex<f64>);

impl Pages {
    pub fn new(site: Site) -> Result<Self, BadInput> {
        let weight = |(folder, class, _): (usize, usize, usize)| SIZE_CLASSES[class].1 / folder as f64;
        by_weight((0..site.count(FOLDERS) * FILES_IN_FOLDER).map(place).map(weight)).map(Self)
    }

    pub fn draw(&self, page: &mut Page, random: &mut Pcg64Mcg) {
        page.steps.extend((0..=random.random_range(0..=MAX_EMBEDDED)).map(|_| random.sample(&self.0)));
        (page.before_embedded, page.think) = (BEFORE_EMBEDDED, THINK);
    }

    /// One file of each size class.
    pub fn probe() -> Vec<Page> {
        vec![Page::of((0..SIZE_CLASSES.len()).map(|class| class * FILES_IN_CLASS).collect())]
    }
}
