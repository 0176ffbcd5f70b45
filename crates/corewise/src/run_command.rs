//! The commands that make a run folder, and what sets them apart. A stored run has its command's name.

use corewise_model::run::RunMetadata;

use crate::command_table::with_commands;

macro_rules! define_run_command {
    (make_a_run: [$($variant:ident($module:ident) = $name:literal,)+] $($others:tt)*) => {
        corewise_model::choice! { pub enum RunCommand("command") { $($variant = $name,)+ } }
    };
}
with_commands!(define_run_command);

use RunCommand::*;

impl RunCommand {
    /// The commands whose runs measure one deployment, so that `compare` can read them.
    pub const COMPARABLE: [Self; 3] = [Capacity, Load, Replay];

    /// The command that made a stored run, if this version has it.
    pub fn of(metadata: &RunMetadata) -> Option<Self> {
        metadata.question.parse().ok()
    }

    /// Whether it searches within a time budget. Such a run always gets a folder, and can be resumed.
    pub fn is_search(self) -> bool {
        !matches!(self, Load | Probe | Replay | Cost)
    }

    /// Whether `--cores` and `--cpu-quota` may be lists.
    pub fn takes_size_lists(self) -> bool {
        matches!(self, Scale | Explain | Survey)
    }
}
