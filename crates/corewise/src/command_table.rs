//! The table of commands, in the order of `--help`.

/// Passes the table to the macro `$define`. A row is a command's variant and its module in `commands`, which has its
/// `Arguments` and its `run`. It imports none of them, so the code that they use can read it too.
macro_rules! with_commands {
    ($define:ident) => {
        $define! {
            // A run folder stores the name.
            make_a_run: [
                Capacity(capacity) = "capacity",
                Load(load) = "load",
                Probe(probe) = "probe",
                Scale(scale) = "scale",
                Explain(explain) = "explain",
                Tune(tune) = "tune",
                Compare(compare) = "compare",
                Survey(survey) = "survey",
                Cost(cost) = "cost",
                Replay(replay) = "replay",
            ]
            have_a_result: [Workload(workload), Trace(trace), Host(host), Adapt(adapt), Report(report)]
            // After the module comes what else its `run` takes.
            have_no_result: [Init(init), Serve(serve), Site(site), Generate(generate, command())]
        }
    };
}

pub(crate) use with_commands;
