//! The commands that make a run folder, and what sets them apart. A stored run names its command by [`RunCommand::name`].

use std::fmt::{self, Display};

use corewise_model::run::RunMetadata;

#[derive(Clone, Copy, PartialEq)]
pub enum RunCommand {
    Capacity,
    Load,
    Replay,
    Scale,
    Explain,
    Tune,
    Compare,
    Survey,
    Cost,
}

use RunCommand::*;

impl RunCommand {
    pub const ALL: [Self; 9] = [Capacity, Load, Replay, Scale, Explain, Tune, Compare, Survey, Cost];

    pub fn name(self) -> &'static str {
        match self {
            Capacity => "capacity",
            Load => "load",
            Replay => "replay",
            Scale => "scale",
            Explain => "explain",
            Tune => "tune",
            Compare => "compare",
            Survey => "survey",
            Cost => "cost",
        }
    }

    /// The command that made a stored run, if this version has it.
    pub fn of(facts: &RunMetadata) -> Option<Self> {
        Self::ALL.into_iter().find(|command| command.name() == facts.question)
    }

    /// Whether it searches within a time budget. Such a run always gets a folder, and can be resumed.
    pub fn is_search(self) -> bool {
        !matches!(self, Load | Replay | Cost)
    }

    /// Whether `--cores` and `--cpu-quota` may be lists.
    pub fn takes_size_lists(self) -> bool {
        matches!(self, Scale | Explain | Survey)
    }

    /// Whether its runs measure one deployment, so that `compare` can read them.
    pub fn is_comparable(self) -> bool {
        matches!(self, Capacity | Load | Replay)
    }
}

impl Display for RunCommand {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}
