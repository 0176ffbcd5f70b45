//! What each command's result gives to the terminal, Markdown and HTML renderers.

use corewise_model::slo::Slo;
use corewise_model::trial::Trial;

use crate::charts::chart::Section;
use crate::overview::Overview;
use crate::summary::Summary;

pub trait ResultView {
    /// The result in text and tables, which every format shows.
    fn summaries(&self) -> Vec<Summary>;

    /// The last block in a terminal, for results so long that their first summary scrolls away.
    fn recap(&self) -> Option<Summary> {
        None
    }

    /// The first block of the HTML report. Without one, the report starts with the first summary.
    fn overview(&self) -> Option<Overview> {
        None
    }

    /// The charts of the HTML report.
    fn sections(&self, _trials: &[Trial], _slos: &[Slo]) -> Vec<Section> {
        Vec::new()
    }
}
