//! The `support` workload: a vendor's support site, with rendered pages, small images and now and then a download.

use std::ops::RangeInclusive;

use rand::seq::{SliceRandom, index};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::content::Content;
use super::file::{STATIC, SiteFile, page};
use super::spec::Site;
use crate::page::{Page, ThinkTime};
use crate::step::Step;

const PAGES: usize = 200;
const IMAGES: usize = 400;
const DOWNLOADS: usize = 40;
const IMAGES_IN_PAGE: RangeInclusive<usize> = 15..=23;
const DOWNLOAD_SHARE: f64 = 0.05;

pub const PAGES_IN_VISIT: f64 = 10.0;
pub(crate) const THINK: ThinkTime = ThinkTime::Exponential(6.5);
pub const REQUESTS_IN_PAGE: f64 = 1.0 + (*IMAGES_IN_PAGE.start() + *IMAGES_IN_PAGE.end()) as f64 / 2.0 + DOWNLOAD_SHARE;

/// The sizes of the pages, the images and the downloads. Each kind is spread evenly over its range and then shuffled,
/// so that the seed does not move the mean.
fn sizes(site: Site) -> [Vec<usize>; 3] {
    let mut random = Pcg64Mcg::seed_from_u64(site.seed);
    let mut spread = |count: usize, size: fn(f64) -> f64| {
        let mut sizes: Vec<_> = (0..count).map(|at| size((at as f64 + 0.5) / count as f64).round() as usize).collect();
        sizes.shuffle(&mut random);
        sizes
    };
    [
        spread(site.count(PAGES), |share| 10e3 + 90e3 * share),
        spread(site.count(IMAGES).max(*IMAGES_IN_PAGE.end()), |share| 100.0 * 100_f64.powf(share)),
        spread(site.count(DOWNLOADS), |share| 100e3 * 30_f64.powf(share)),
    ]
}

/// The static copies of the pages, then the images, then the downloads.
pub(super) fn files(site: Site) -> Vec<SiteFile> {
    let [pages, images, downloads] = sizes(site);
    let mut files = Vec::new();
    for (folder, extension, sizes) in [("pages", "html", pages), ("images", "png", images), ("files", "zip", downloads)]
    {
        for (bytes, id) in sizes.into_iter().zip(1..) {
            let seed = site.seed.rotate_left(32) ^ files.len() as u64;
            let content = if extension == "html" { Content::Text { bytes } } else { Content::Noise { seed, bytes } };
            files.push(SiteFile { path: format!("/support/{folder}/{id}.{extension}"), content });
        }
    }
    files
}

/// The rendered pages unless all are replaced, then the [`files`].
pub(crate) fn steps(site: Site, replaced: f64) -> Vec<Step> {
    let [pages, images, _] = sizes(site);
    let rendered = pages.iter().zip(1..).filter(|_| replaced < 1.0).map(|(&bytes, id)| page(id, bytes));
    let step = |(index, file): (usize, &SiteFile)| match index < pages.len() + images.len() {
        true => file.step(STATIC),
        false => Step { is_download: true, ..file.step("download") },
    };
    rendered.chain(files(site).iter().enumerate().map(step)).collect()
}

/// Draws pages from [`steps`].
pub(crate) struct Pages {
    replaced: f64,
    /// The images of each page.
    embedded: Vec<Vec<usize>>,
    first_copy: usize,
    downloads: std::ops::Range<usize>,
}

impl Pages {
    pub fn new(site: Site, replaced: f64) -> Self {
        let [pages, images, downloads] = sizes(site).map(|sizes| sizes.len());
        let first_copy = if replaced < 1.0 { pages } else { 0 };
        let (first_image, first_download) = (first_copy + pages, first_copy + pages + images);
        let mut random = Pcg64Mcg::seed_from_u64(!site.seed);
        // From the middle outwards, so that a site of few pages has the right mean too.
        let middle = IMAGES_IN_PAGE.start().midpoint(*IMAGES_IN_PAGE.end());
        let counts = IMAGES_IN_PAGE.filter(|&count| count >= middle).flat_map(|count| [count, 2 * middle - count]);
        let embed = |count| index::sample(&mut random, images, count).iter().map(|at| first_image + at).collect();
        let embedded = counts.cycle().take(pages).map(embed).collect();
        Self { replaced, embedded, first_copy, downloads: first_download..first_download + downloads }
    }

    /// Returns the download that the page leads to, if any.
    pub fn draw(&self, page: &mut Page, random: &mut Pcg64Mcg) -> Option<usize> {
        let number = random.random_range(0..self.embedded.len());
        page.steps.push(number + if random.random::<f64>() < self.replaced { self.first_copy } else { 0 });
        page.steps.extend(&self.embedded[number]);
        random.random_bool(DOWNLOAD_SHARE).then(|| random.random_range(self.downloads.clone()))
    }

    pub fn probe(&self) -> Vec<Page> {
        // Each is a page of its own, since the images of a page that fails are not requested.
        [0, self.embedded[0][0], self.downloads.start].map(|step| Page::of(vec![step])).into()
    }
}
