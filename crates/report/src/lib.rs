//! Renders a run as terminal text, an HTML report, Markdown, CSV or an HdrHistogram log. It opens no file.

mod charts;
mod export;
mod format;
mod html;
mod interval;
mod latency_table;
mod live;
mod markdown;
mod overview;
mod progress;
mod results;
mod summary;
mod terminal;
mod trial;
mod view;

pub use export::{csv, histogram_log};
pub use html::{RenderError, html};
pub use live::{LIVE_POINTS, live_line, live_view};
pub use markdown::markdown;
pub use progress::trial_line;
pub use terminal::{TerminalStyle, printable, text};
