//! A run in words and pictures: text for a terminal, or one HTML file. No I/O.

mod answers;
mod html;
mod progress;
mod ratio;
mod rounding;
mod summary;
mod terminal;
mod trial;

pub use answers::compare::markdown;
pub use html::{RenderError, html};
pub use progress::trial_line;
pub use terminal::{Style, printable, text};
