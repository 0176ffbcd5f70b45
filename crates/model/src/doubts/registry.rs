//! Every doubt that corewise can raise: its code, its severity and its text.
//!
//! To add one:
//!
//! 1. Copy an entry below. Its doc comment becomes its row in docs/reference/doubts.md.
//! 2. Raise it with the new constructor, `Doubt::its_code(...)`, and write a test in which that happens.
//! 3. Run `UPDATE_DOCS=1 scripts/test --quick` to regenerate the page.
//!
//! Codes are stored in run folders and printed as JSON, so none may be renamed.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::record::{BudgetAdvice, Doubt, DoubtCode, Remedy, Severity};
use crate::cpus::CpuList;
use crate::deployment::Deployment;
use crate::failure::{Failure, ServerFailure};
use crate::host_settings::{AppliedSetting, list_settings};
use crate::load::Load;
use crate::measurement::SendBlocker;
use crate::skip::{MissingData, PacketKind, SkipReason};
use crate::slo::Statistic;
use crate::units::{Share, counted, readable_number, readable_time, significant};

/// One kind of doubt, as the manual lists it.
#[derive(Debug)]
pub struct DoubtEntry {
    pub code: DoubtCode,
    pub severity: Severity,
    /// The heading that it is listed under.
    pub topic: &'static str,
    /// What it means and what to do.
    pub summary: &'static str,
}

/// Makes of each entry a constant on [`DoubtCode`], a row of [`REGISTRY`] and, if the entry has arguments and a text, a
/// constructor on [`Doubt`] that is named after the code.
macro_rules! registry {
    ($($topic:literal {$(
        $(#[doc = $summary:literal])+
        $constant:ident: $severity:ident = $code:ident $(($($argument:ident: $type:ty),*) {
            symptom: $symptom:expr,
            cause: $cause:expr,
            remedy: $remedy:expr,
            $(subject: $subject:expr,)?
            $(output: $output:expr,)?
        })?;
    )+})+) => {
        impl DoubtCode {$($(
            $(#[doc = $summary])+
            pub const $constant: Self = Self::new(stringify!($code));
        )+)+}

        impl Doubt {$($($(
            pub fn $code($($argument: $type),*) -> Self {
                doubt(DoubtCode::$constant, $symptom, $cause, $remedy)$(.about($subject))?$(.with_output($output))?
            }
        )?)+)+}

        /// Every kind of doubt, in the order of the manual.
        pub static REGISTRY: &[DoubtEntry] = &[$($(DoubtEntry {
            code: DoubtCode::$constant,
            severity: Severity::$severity,
            topic: $topic,
            summary: concat!($($summary),+).trim_ascii(),
        },)+)+];
    };
}

registry! {
    "Load generator" {
        /// Requests were sent late, which inflates latency. Give the generator more cores.
        GENERATOR_LAG: Warning = generator_lag(p99: Duration, max: Duration, busy: Share) {
            symptom: format!(
                "Requests were sent late: by {} at p99 and {} at most, with the generator {busy} busy.",
                readable_time(p99),
                readable_time(max)
            ),
            cause: "That lag is in the latencies, and it is the generator's, not the server's.",
            remedy: MORE_GENERATOR,
        };
        /// A closed-loop generator was over 90% busy. Give it more cores.
        GENERATOR_SATURATED: Warning = generator_saturated(busy: Share) {
            symptom: format!("The generator was {busy} busy."),
            cause: "It may have limited the throughput, so the server can be faster than this.",
            remedy: MORE_GENERATOR,
        };
        /// Requests waited for a connection. Raise `-c`.
        CONNECTION_CAP: Warning = connection_cap(requests: u64) {
            symptom: had_to_wait(requests, "the connection cap (-c) was reached"),
            cause: "The wait is in the latencies, and the server saw less load than was offered.",
            remedy: "Raise -c, or leave it out.",
        };
        /// Requests waited over 20 ms for new connections. Give a `--warmup`.
        CONNECTIONS_GROWING: Warning = connections_growing(requests: u64) {
            symptom: had_to_wait(requests, "connections were still being opened"),
            cause: "The generator makes only a few handshakes at a time, so that they do not overload the server. \
                    The wait is the generator's.",
            remedy: "Give a --warmup in which to open them.",
        };
        /// The generator ran out of local ports. Widen `net.ipv4.ip_local_port_range`.
        PORTS_EXHAUSTED: Warning = ports_exhausted(requests: u64) {
            symptom: had_to_wait(requests, "the generator ran out of local ports"),
            cause: "Each open or recently closed connection holds one.",
            remedy: "Widen net.ipv4.ip_local_port_range, set net.ipv4.tcp_tw_reuse=1, or keep connections alive.",
        };
        /// The generator ran out of file descriptors. Raise `ulimit -Hn`.
        DESCRIPTORS_EXHAUSTED: Warning = descriptors_exhausted(requests: u64) {
            symptom: had_to_wait(requests, "the generator ran out of file descriptors"),
            cause: "Each request in flight holds one.",
            remedy: "Raise the hard limit (ulimit -Hn).",
        };
        /// A closed loop reached `--max-rate`. Raise it.
        MAX_RATE: Warning = max_rate(requests: u64) {
            symptom: had_to_wait(requests, "the closed loop reached --max-rate"),
            cause: "That limit set the throughput, so the server can be faster than this.",
            remedy: "Raise it, or leave it out.",
        };
        /// The server allows fewer HTTP/2 streams than `--streams`. Raise its limit, or `-c`.
        STREAM_LIMIT: Note = stream_limit(streams: u32) {
            symptom: format!(
                "The server limits each HTTP/2 connection to {} at once.",
                counted(streams.into(), "stream")
            ),
            cause: "That is fewer than --streams asks for, so each connection carried fewer requests.",
            remedy: "Raise the server's limit, or give more connections (-c).",
        };
        /// A WebSocket server sent messages that reply to none, so replies may be mismatched. Give `--reply-field`.
        UNMATCHED_MESSAGES: Warning = unmatched_messages(count: u64) {
            symptom: format!("The server sent {} while no reply was awaited.", counted(count as f64, "message")),
            cause: "Replies are matched by their order, so other such messages may have been taken for replies, which \
                makes the latency wrong.",
            remedy: "Name a field that a message shares with its reply, with --reply-field.",
        };
        /// One generator host saw far more errors or slow responses. Check its network.
        UNEVEN_GENERATORS: Warning = uneven_generators(host: &str, over: Option<Duration>, own: Share, typical: Share) {
            symptom: format!(
                "Of the requests from {host}, {own} {}, against {typical} from a typical generator.",
                over.map_or("failed".to_owned(), |limit| format!("took over {}", readable_time(limit)))
            ),
            cause: "The fault is likely in that host's path to the server, so these requests cannot make a trial fail, \
                    only invalid.",
            remedy: "Check that host's network, or run without it.",
        };
        /// Generator hosts may have started over 50 ms apart. Run corewise nearer to them.
        AGENTS_OUT_OF_STEP: Note = agents_out_of_step(offset: Duration) {
            symptom: format!("The load may have begun {} before or after the others'.", readable_time(offset)),
            cause: "The host was slow to reply, so its clock is uncertain, and its time slices may be shifted as much.",
            remedy: "Run corewise itself nearer to its agents, or on quieter hosts.",
        };
    }

    "Server and host" {
        /// The generator shared a core with the server or another program. Use `--server-cpus` and `--generator-cpus`.
        SHARED_CORES: Warning = shared_cores(cpus: &CpuList, generator: Share) {
            symptom: format!(
                "The server and the generator both run on CPU {cpus}, of which the generator took {generator}."
            ),
            cause: "The server cannot have that time, and each has to wait for the other.",
            remedy: "Keep them apart with --server-cpus and --generator-cpus, or send from another host with --agent.",
        };
        /// Other programs took over 15% of the server's CPUs. Stop them.
        BUSY_CORES: Warning = busy_cores(cpus: &CpuList, share: Share) {
            symptom: format!("Other programs took {share} of the server's CPU {cpus} in a trial."),
            cause: "The server did not have its cores to itself, so it can do more than this shows.",
            remedy: "Stop them, or move the server with --server-cpus.",
        };
        /// The hypervisor took over 2% of the CPU time. Use dedicated cores.
        STEAL_TIME: Warning = steal_time(share: Share) {
            symptom: format!("The hypervisor took {share} of the CPU time."),
            cause: "Other virtual machines compete for these cores.",
            remedy: "Measure on dedicated cores, or repeat the run when the host is quieter.",
        };
        /// More CPUs are in use than the container's quota covers. Raise it.
        OVER_CPU_QUOTA: Warning = over_cpu_quota(cpus: usize, includes_generator: bool, quota: f64) {
            symptom: format!(
                "The server {} on {cpus} of the CPUs, under a CPU quota of {}.",
                if includes_generator { "and the generator run" } else { "runs" },
                readable_number(quota)
            ),
            cause: "Whenever the quota runs out, every request waits, so the figures are not those of so many cores.",
            remedy: "Raise the container's CPU limit, or use fewer --cores.",
        };
        /// Slurm gave a task only its default CPUs. Add `--cpus-per-task`.
        FEW_CPUS_ALLOCATED: Warning = few_cpus_allocated(task: &str, allocated: usize, on_node: usize) {
            symptom: format!("Slurm gave {task} only {allocated} of its node's {on_node} CPUs."),
            cause: "The figures are for those CPUs, and other jobs may be using the rest of the node.",
            remedy: "Add --cpus-per-task, or --nodes and --exclusive, to the slurm: options.",
        };
        /// Two server hosts use the same CPUs of one machine. Give fewer `--cores`.
        HOSTS_SHARE_CORES: Warning = hosts_share_cores(one: &str, other: &str, cpus: &CpuList) {
            symptom: format!("{one} and {other} are one machine, and both run the server on CPU {cpus}."),
            cause: "The server has fewer cores than the figures count.",
            remedy: "Give fewer --cores, or hosts on different machines.",
        };
        /// A process of the stack ended under load. Read its last output.
        SERVER_CRASHED: Warning = server_crashed(load: Load, crash: &ServerFailure) {
            symptom: format!("The server crashed under {load}: {}.", crash.message),
            cause: "That trial counts as failed, and the server was started again for the next.",
            remedy: "Find the cause, or keep production load well below this.",
            output: &crash.output,
        };
        /// The server's processes were not found or cannot be read. Give `--pid` or `--cgroup`.
        SERVER_CPU_UNAVAILABLE: Note = server_cpu_unavailable(reason: &str) {
            symptom: "The server's CPU use is unknown.",
            cause: format!("It cannot be read: {reason}."),
            remedy: "Name its processes with --pid or --cgroup, and their host with --on if it is another.",
        };
        /// A URL's listener is a web server, and what it passes requests to is not counted. Give `--pid` or `--cgroup`.
        ONLY_LISTENER_WATCHED: Note = only_listener_watched(program: &str, pid: i32) {
            symptom: format!("The server's CPU use is only that of {program} (process {pid}) and its children."),
            cause: "It listens at the URL, and an application that it passes requests to is not counted.",
            remedy: "If there is one, name it with --pid, or both with --cgroup.",
        };
        /// The load reached a container through the engine's proxy. Use an engine that runs as root on this host.
        USERLAND_PROXY: Warning = userland_proxy(engine: &str) {
            symptom: format!("The load went through a port that {engine} publishes, so its proxy was measured too."),
            cause: "The container's own address cannot be reached from here, as with a rootless engine or one in a \
                    virtual machine. The proxy adds latency, and its CPU time is in no tier.",
            remedy: "Use an engine that runs as root on this host.",
        };
        /// A service, such as one that seeds a database, ran on after the stack was ready. Make the target depend on it.
        CONTAINER_COMPLETED: Warning = container_completed(service: &str) {
            symptom: format!("The {service} container exited after the stack was ready."),
            cause: "Until then it shared the server's CPUs, and any data that it writes was incomplete.",
            remedy: "Add it to the target's depends_on, with the condition service_completed_successfully.",
            subject: service,
        };
        /// An affinity, memory policy, worker count or backlog reads back differently. Check what overrides it.
        SETTING_DID_NOT_TAKE: Warning = setting_did_not_take(setting: &str, wanted: &str, found: &str) {
            symptom: format!("{setting} was set to {wanted} but reads back as {found}."),
            cause: "The server or the system overrode it, so the figures are for what was read back.",
            remedy: "Check the server's own configuration and this host's limits.",
            subject: setting,
        };
        /// `placement.pin` found no workers to pin. Add workers or replicas.
        NOTHING_TO_PIN: Note = nothing_to_pin() {
            symptom: "placement.pin changed nothing.",
            cause: "The server has no second worker process and no pool of named threads, so it keeps all its CPUs.",
            remedy: "Give it more workers, or run a copy on each core with placement.replicas=core.",
        };
        /// Files on a tmpfs cannot move between NUMA nodes. Point `XDG_CACHE_HOME` at a disk.
        SITE_NOT_SPREAD: Warning = site_not_spread(site: &std::path::Path) {
            symptom: "The site's files were not moved to the server's NUMA nodes.",
            cause: format!("{} is on a tmpfs, where files stay on the node that wrote them.", site.display()),
            remedy: "Point XDG_CACHE_HOME at a disk, or give each of several replicas a copy with \
                     placement.site=copied.",
        };
        /// The load went over loopback, not the chosen NICs. Use `--agent`.
        NICS_NOT_CROSSED: Warning = nics_not_crossed(nics: &[&str]) {
            symptom: format!("The load did not pass through {}.", nics.join(" or ")),
            cause: "It came from this host, so the kernel delivered it over loopback: no NIC's queues, interrupts or \
                    node took part.",
            remedy: "To measure those, send the load from other hosts with --agent.",
        };
        /// A host setting could not be made. Run as root, outside any container.
        HOST_NOT_TUNED: Warning = host_not_tuned(settings: &[AppliedSetting]) {
            symptom: format!(
                "corewise would have set {}.",
                list_settings(settings, |one| format!("{} to {}", one.setting, one.wanted))
            ),
            cause: format!(
                "It could not: {}. The figures are without that.",
                distinct(settings.iter().filter_map(|one| one.error.as_deref())).join("; ")
            ),
            remedy: "Run it as root and outside any container, or turn off what this host lacks \
                     (--set host.KEY=false).",
        };
        /// Something changed a host setting during a trial. Stop irqbalance or tuned.
        HOST_SETTING_OVERWRITTEN: Warning = host_setting_overwritten(settings: &[AppliedSetting], irqbalance_runs: bool) {
            symptom: format!(
                "The host changed during a trial: {}.",
                list_settings(settings, |one| {
                    format!("{} from {} to {}", one.setting, one.wanted, one.found.as_deref().unwrap_or("nothing"))
                })
            ),
            cause: match irqbalance_runs {
                true => "irqbalance is running, and moves interrupts.",
                false => "A driver or another program overwrote that.",
            },
            remedy: match irqbalance_runs {
                true => "Stop it for the run: systemctl stop irqbalance.",
                false => "Stop what manages this host, such as tuned.",
            },
        };
        /// Another run's host settings are in force. Wait, or run `corewise host restore`.
        HOST_TUNED_BY_ANOTHER_RUN: Warning = host_tuned_by_another_run() {
            symptom: "This host has settings that another run of corewise made.",
            cause: "That run is still going, or was killed, so the figures are not for the host as it usually is.",
            remedy: "Wait for it to end, or run corewise host restore as root.",
        };
    }

    "Trials and capacity" {
        /// Fewer than 7 requests are expected beyond a percentile. Run for longer.
        TOO_FEW_SAMPLES: Warning = too_few_samples(class: Option<&str>, statistic: Statistic, seen: u64, needed: u64) {
            symptom: format!(
                "{statistic} {} and needs about {}.",
                match class {
                    Some(class) => format!("of the class {class} rests on {}", counted(seen as f64, "sample")),
                    None => format!("rests on {}", counted(seen as f64, "request")),
                },
                readable_number(needed as f64)
            ),
            cause: "Too few requests lie beyond that percentile to estimate it.",
            remedy: "Run for longer (a search's --budget, or -d), or use a lower percentile.",
        };
        /// The server was still getting faster. Give a longer `--warmup` or `--budget`.
        NOT_WARMED_UP: Warning = not_warmed_up(early: Duration, late: Duration) {
            symptom: format!(
                "Latency fell from {} to {} under a steady load.",
                readable_time(early),
                readable_time(late)
            ),
            cause: "The server was still warming up, or the machine got faster.",
            remedy: "Give it a longer --warmup.",
        };
        /// Latency rose throughout a trial that passed. Run that load for longer.
        QUEUE_GREW: Warning = queue_grew(load: Load) {
            symptom: format!("Latency rose steadily under {load}, though it stayed within the SLO."),
            cause: "The server was falling behind, so it cannot hold that load for long.",
            remedy: "Run that load for longer (corewise load -d) to see where it ends.",
        };
        /// The capacity's confidence interval extends over 10% from the estimate. Raise `--budget`.
        WIDE_INTERVAL: Warning = wide_interval(half_width: Option<Share>, budget: Duration, then: Option<Share>) {
            symptom: match half_width {
                Some(half_width) => format!("The confidence interval extends {half_width} from the estimate."),
                None => "No load failed clearly enough to give an upper bound.".to_owned(),
            },
            cause: "The run had too few requests for how much their latency varies.",
            remedy: BudgetAdvice { budget, half_width: then },
        };
        /// A script's first pages were requested too often. Raise `--budget`, or shorten the think times.
        VISITS_TOO_LONG: Warning = visits_too_long(limit: Duration) {
            symptom: format!("New users had not reached their places in the visit after {}.", readable_time(limit)),
            cause: "The rest began at its first page, so the first pages were requested more often than in the long run.",
            remedy: "Give a larger --budget, or shorten the think times with --set workload.think=0.1.",
        };
        /// The interval is wide because the server's speed changed during the run. Use a quieter machine.
        SPEED_WANDERED: Warning = speed_wandered(half_width: Share) {
            symptom: format!("The confidence interval extends {half_width} from the estimate."),
            cause: "Most of that is because the server paused or its speed changed during the run, so its capacity \
                    really moves.",
            remedy: "Size by the low end, or use a quieter machine. To judge a change, corewise compare cancels this out.",
        };
        /// Requests failed at loads up to the capacity. Fix them, or give `--expect-status`.
        REQUESTS_FAILED: Warning = requests_failed(share: Share, commonest: &Failure) {
            symptom: format!("{share} of the requests failed at loads up to the capacity: {commonest}."),
            cause: "Failed requests count against the SLO, so they may set the capacity where latency would not.",
            remedy: "Find their cause first, or give --expect-status if that response is right.",
        };
        /// The server paused repeatedly. Look for garbage collection or CPU throttling.
        RECURRING_STALL: Note = recurring_stall(stalls: u64, longest: Duration) {
            symptom: format!(
                "The server stalled {}, for up to {}.",
                counted(stalls as f64, "time"),
                readable_time(longest)
            ),
            cause: "Every request waits through a stall, and the result includes that.",
            remedy: "Look for garbage collection, log flushes, CPU throttling or other work on its cores.",
        };
    }

    "Profiles and memory bandwidth" {
        /// The server could not be profiled. Fix the reason given.
        PROFILE_UNAVAILABLE: Note = profile_unavailable(reason: &str) {
            symptom: "The server could not be profiled, so no function is named.",
            cause: format!("It cannot be sampled: {reason}."),
            remedy: "Fix that and run it again; the other figures hold without it.",
        };
        /// A database's statement statistics cannot be read. Add what the remedy names.
        QUERIES_UNAVAILABLE: Note = queries_unavailable(tier: &str, reason: &str, remedy: &str) {
            symptom: format!("The queries of the {tier} tier are unknown."),
            cause: format!("Its statistics cannot be read: {reason}."),
            remedy: remedy,
        };
        /// Time in the kernel is missing. Set `kernel.perf_event_paranoid=1`.
        KERNEL_NOT_OBSERVED: Warning = kernel_not_observed(how_to_allow: &str) {
            symptom: "Only the server's own code was observed, and not its time in the kernel.",
            cause: "Shares and costs leave the kernel out, though a web server often spends most of its time there.",
            remedy: format!("To see it, {how_to_allow}."),
        };
        /// Many samples have no function name. Install debug symbols.
        MISSING_SYMBOLS: Note = missing_symbols(share: Share, modules: &[String]) {
            symptom: format!("{share} of the samples are in code without symbols: {}.", modules.join(", ")),
            cause: "They are credited to the module as a whole, in square brackets.",
            remedy: distinct(modules.iter().map(|module| match module.as_str() {
                "kernel" => "Set kernel.kptr_restrict=0 and kernel.perf_event_paranoid=1, or grant CAP_SYSLOG.",
                "jit" => "Code that is compiled as the server runs, such as regular expressions, has names only in a perf map.",
                "unknown" => "Run as the server's user, or with CAP_SYS_PTRACE, so that its mappings can be read.",
                _ => "Install the debug symbols (Debian's -dbgsym packages), or build without stripping.",
            }))
            .join(" "),
        };
        /// Python or PHP functions could not be read, so the interpreter's own are shown. Follow the remedy given.
        INTERPRETER_UNREAD: Note = interpreter_unread(tier: &str, reason: &str, remedy: &str) {
            symptom: format!("The profile lacks the application's functions in the {tier} tier: {reason}."),
            cause: "Their time is credited to the interpreter's native functions.",
            remedy: remedy,
        };
        /// Python or PHP stacks were read late, which favours functions that wait. Grant `CAP_SYS_NICE`.
        LATE_STACKS: Warning = late_stacks(share: Share) {
            symptom: format!("{share} of the Python or PHP stacks were read late."),
            cause: "A thread had run on by then, so functions that wait are credited with too much CPU time.",
            remedy: "Run as root, or grant corewise CAP_SYS_NICE (docker run --cap-add SYS_NICE).",
        };
        /// JavaScript or Java functions have no names. Start the server with the options given.
        JIT_CODE_UNNAMED: Warning = jit_code_unnamed(runtime: &str, cause: &str, remedy: &str) {
            symptom: format!("The functions that {runtime} runs have no names in the profile."),
            cause: cause,
            remedy: remedy,
        };
        /// The profile is of a JVM that was still warming up. Raise `--budget`.
        STILL_COMPILING: Warning = still_compiling(share: Share) {
            symptom: format!("The JVM's compilers took {share} of the CPU time in the profile."),
            cause: "It was still warming up, so requests cost more than they will, and functions have smaller shares.",
            remedy: "Give it a larger --budget.",
        };
        /// The profiler dropped samples, so costs read low. Leave corewise a free core.
        LOST_SAMPLES: Warning = lost_samples(share: Share) {
            symptom: format!("The profiler lost {share} of its samples."),
            cause: "They came faster than it could read them, so costs per request are too low by about as much.",
            remedy: "Leave corewise a core that is not saturated.",
        };
        /// The profile is of an overloaded server. Lower `-c`.
        EXAMINED_WHILE_FAILING: Warning = examined_while_failing(share: Share) {
            symptom: format!("{share} of the requests failed in a trial that was examined."),
            cause: "Its profile and its cost per request are those of an overloaded server, not of one at capacity.",
            remedy: "Examine it under fewer connections (-c).",
        };
        /// The cache served some reads, so bandwidth reads high. Free some memory.
        SMALL_BUFFERS: Warning = small_buffers(times_cache: f64) {
            symptom: format!(
                "The buffers were as small as {} times the last-level cache.",
                significant(times_cache, 2)
            ),
            cause: "Too little memory is free for larger ones, so some reads hit the cache and the figures are high.",
            remedy: "Free some memory, or raise the cgroup's memory limit.",
        };
        /// The reading threads lost CPU time, so bandwidth reads low. Use an idle host.
        READERS_PREEMPTED: Warning = readers_preempted(ran: Share) {
            symptom: format!("The reading threads ran for as little as {ran} of the time."),
            cause: "Other work or a CPU quota took the rest, so the figures are low.",
            remedy: "Measure on an idle host; corewise host check shows what is in the way.",
        };
        /// Buffers lay on the wrong NUMA node. Free memory there, and avoid numactl.
        REMOTE_BUFFERS: Warning = remote_buffers(local: Share) {
            symptom: format!("As little as {local} of the buffers lay on the nodes of the cores that read them."),
            cause: "A node is full or closed by the cpuset, or a memory policy is in force.",
            remedy: "Free memory on each node, and run corewise without numactl.",
        };
    }

    "Comparing, tuning and cost" {
        /// The generator limited a candidate, so its capacity is a lower bound. Give the generator more cores.
        CAPPED_BY_GENERATOR: Warning = capped_by_generator(candidates: &str) {
            symptom: format!("The generator, not the server, set the limit for {candidates}."),
            cause: ONLY_A_LOWER_BOUND,
            remedy: "Give the generator more cores (-t, --generator-cpus) or a quieter machine.",
        };
        /// `--max-rate` limited a candidate. Raise it.
        CAPPED_BY_MAX_RATE: Warning = capped_by_max_rate(candidates: &str) {
            symptom: format!("--max-rate set the limit for {candidates}."),
            cause: ONLY_A_LOWER_BOUND,
            remedy: "Raise it.",
        };
        /// There is no ratio, or its confidence interval could hide a real difference. Raise `--budget` if the doubt names one.
        WIDE_RATIO: Warning = wide_ratio(half_width: Share, budget: Duration, then: Share) {
            symptom: format!(
                "The ratio's confidence interval extends {half_width} from its estimate, so it can hide a real \
                 difference."
            ),
            cause: "The run was too short for how much the ratio varies.",
            remedy: BudgetAdvice { budget, half_width: Some(then) },
        };
        /// The deployments could not run at the same time, so the ratios are less precise.
        NOT_INTERLEAVED: Note = not_interleaved(reason: &str) {
            symptom: format!("The deployments could not be kept running together: {reason}."),
            cause: "They were measured one after the other, so changes in the machine's speed widen the ratios.",
            remedy: "Give each its own ports and data, or give a larger --budget.",
        };
        /// The servers were started too seldom to show how their starts differ. Raise `--budget`.
        FEW_STARTS: Note = few_starts(starts: usize) {
            symptom: format!("There was time to measure only {} of each server.", counted(starts as f64, "start")),
            cause: "One start can be luckier than another, so the ratios' intervals allow for a usual difference.",
            remedy: "Give a larger --budget if a difference that small matters.",
        };
        /// A candidate's responses have another size or status than the baseline's. Check that they are right.
        RESPONSES_DIFFER: Warning = responses_differ(candidate: &str, difference: &str) {
            symptom: format!("{candidate} {difference}."),
            cause: "It may be serving an error page, which is quicker than the real one.",
            remedy: "Look at its responses. If their size was meant to change, give --allow-size-change.",
            subject: candidate,
        };
        /// The runs were made at different times. Let `compare` run both deployments.
        DIFFERENT_TIMES: Warning = different_times(apart: Duration) {
            symptom: match apart.as_secs() {
                seconds @ ..120 => format!("The runs began {seconds} s apart."),
                seconds @ ..7200 => format!("The runs began {} minutes apart.", seconds / 60),
                seconds => format!("The runs began {} hours apart.", seconds / 3600),
            },
            cause: "A machine's speed drifts between runs, and that is in none of these intervals.",
            remedy: INTERLEAVE,
        };
        /// The runs were made on different hosts. Let `compare` run both deployments.
        DIFFERENT_HOSTS: Warning = different_hosts(baseline: &str, other: &str) {
            symptom: format!("One run was made on {baseline}, and another on {other}."),
            cause: "The ratio includes the difference between the hosts as well as that between the deployments.",
            remedy: INTERLEAVE,
        };
        /// The runs may have sent different requests. Check them yourself.
        REQUESTS_UNCHECKED: Note = requests_unchecked() {
            symptom: "The runs' masked values and the files that they sent could not all be compared.",
            cause: "A run is from the first release, or only its owner may read its digests.",
            remedy: "Make sure that they sent the same requests.",
        };
        /// `tune` skipped deployments that did not run. Read their output.
        CANDIDATES_SKIPPED: Note = candidates_skipped(count: usize, first: &Deployment, failure: &ServerFailure) {
            symptom: match count {
                1 => format!("One deployment was skipped: {first}."),
                _ => format!("{count} deployments were skipped, the first being {first}."),
            },
            cause: format!("It did not run: {}.", failure.message.trim_end_matches('.')),
            remedy: "The search went on without it; the report lists every trial.",
            output: &failure.output,
        };
        /// The generator limited the screening trials. Give it more cores.
        SCREENED_AT_GENERATOR_LIMIT: Warning = screened_at_generator_limit(share: Share) {
            symptom: format!("The generator was at its limit in {share} of the screening trials."),
            cause: "Deployments that outrun it look alike, so a better one may have been passed over.",
            remedy: "Give the generator more cores (-t, --generator-cpus), or the server fewer (--cores).",
        };
        /// Some values had no trial. Raise `--budget`, or vary fewer.
        VALUES_UNTRIED: Warning = values_untried(values_by_key: &[(String, Vec<String>)]) {
            symptom: format!(
                "The search had no time for {}.",
                Vec::from_iter(values_by_key.iter().map(|(key, values)| first_values(key, values))).join("; ")
            ),
            cause: "The result is the best of what was tried, and one of these may be far better.",
            remedy: "Run it again with a larger --budget, or with fewer values in --vary.",
        };
        /// The best value is the largest tried. Vary larger ones.
        BEST_AT_RANGE_END: Note = best_at_range_end(key: &str, value: u32) {
            symptom: format!("The best deployment has {key}={value}, the most that was tried."),
            cause: "More may be better still.",
            remedy: format!(
                "Run it again with --set {key}={value} --vary {key}={}.",
                [1, 2, 4].map(|times| (times * u64::from(value)).to_string()).join(",")
            ),
            subject: key,
        };
        /// A hardware option's capacity is only a lower bound. Measure it again.
        CAPACITY_IS_LOWER_BOUND: Warning = capacity_is_lower_bound(option: &str) {
            symptom: format!("The run of '{option}' gave only a lower bound."),
            cause: "Its figures rest on that bound, so it may be better than it looks.",
            remedy: "Measure it again with a stronger generator or a larger --budget.",
        };
        /// Hardware options were measured under different SLOs. Use one absolute `--slo`.
        DIFFERENT_OBJECTIVES: Warning = different_objectives(option: &str, its_slo: &str, first_slo: &str) {
            symptom: format!(
                "The capacity of '{option}' is within {its_slo}, and that of the first run within {first_slo}."
            ),
            cause: "A looser SLO gives a higher capacity on the same hardware.",
            remedy: "Measure every option with the same absolute --slo.",
        };
    }

    "Replay and sampling" {
        /// The warm-up had too few requests to judge. Give a longer `--warmup`.
        WARMUP_TOO_SHORT: Warning = warmup_too_short(requests: u64) {
            symptom: format!("The warm-up had only {}.", counted(requests as f64, "request")),
            cause: "That is too few to tell whether the stack is warm.",
            remedy: LONGER_REPLAY_WARMUP,
        };
        /// Disk use had not settled. Give a longer `--warmup`.
        IO_WAIT_DRIFTS: Warning = io_wait_drifts(before: Share, last: Share) {
            symptom: format!("I/O wait went from {before} to {last} late in the warm-up."),
            cause: "The stack's use of the disk has not settled, which can take far longer than latency shows.",
            remedy: LONGER_REPLAY_WARMUP,
        };
        /// Responses differ from the recorded status or size. Check content and credentials.
        LOW_FIDELITY: Warning = low_fidelity(property: &str, share: Share) {
            symptom: format!("{share} of the responses were not of the recorded {property}."),
            cause: "The server did other work than the recorded one did, so the figures may not carry over.",
            remedy: "Check that it has the same content and accepts the recorded cookies and credentials, or give new \
                     ones with -H.",
        };
        /// The stand-in site cannot reproduce many requests. Replay against the application.
        STAND_IN_DIFFERS: Warning = stand_in_differs(share: Share) {
            symptom: format!("The stand-in site cannot reproduce {share} of the requests."),
            cause: "It holds only files, so the work of an application is missing and the real site carries less.",
            remedy: "Send the recording to the application itself, by its URL or with --command.",
        };
        /// Requests were not sent because of their method. Allow them with `--methods`.
        METHODS_SKIPPED: Warning = methods_skipped(share: Share) {
            symptom: format!("{share} of the recorded requests were not sent, because of their method."),
            cause: "The server had less to do than the recorded one.",
            remedy: "If they may change this server's data, name their methods with --methods, or give --methods all.",
        };
        /// Writes are sent without bodies. Record with `corewise trace record`.
        BODIES_MISSING: Warning = bodies_missing(writes: u64) {
            symptom: format!(
                "The recording has no bodies, so its writes are sent empty ({}).",
                readable_number(writes as f64)
            ),
            cause: "The server may reject them, or do less work than the recorded one did.",
            remedy: "Record with `corewise trace record`, or leave them out with --methods GET,HEAD.",
        };
        /// Requests to other sites were left out. Choose one with `-H 'Host: NAME'`.
        OTHER_SITES: Note = other_sites(requests: u64, site: &str, others: &str) {
            symptom: format!(
                "Left out: requests to other sites than {site} ({}): {others}.",
                readable_number(requests as f64)
            ),
            cause: "Their paths and credentials are not meant for this target.",
            remedy: "If the target stands for one of those, name it with -H 'Host: NAME'.",
        };
        /// The sample misses the mean rate. Try a shorter `--window`.
        SAMPLE_RATE_DIFFERS: Warning = sample_rate_differs(error: Share) {
            symptom: format!("The weighted windows miss the mean rate by {error}."),
            cause: SAMPLE_IS_BIASED,
            remedy: "Try a shorter --window, or fewer --clusters.",
        };
        /// The sample misses the mix of requests. Try a longer `--window`.
        SAMPLE_MIX_DIFFERS: Warning = sample_mix_differs(difference: Share) {
            symptom: format!("The windows' mix of request types is {difference} off that of the whole time."),
            cause: SAMPLE_IS_BIASED,
            remedy: "Try a longer --window, or more --clusters.",
        };
        /// The chosen clients, host or prefix are not typical. Keep more.
        SLICE_MIX_DIFFERS: Warning = slice_mix_differs(difference: Share) {
            symptom: format!("The slice's mix of request types is {difference} off that of the whole recording."),
            cause: "It does not represent all the traffic.",
            remedy: "To represent all of it, keep a larger share of --clients, and give no --host or --prefix.",
        };
        /// The sample covers part of the traffic. Multiply speeds by its share.
        SAMPLE_IS_SLICE: Note = sample_is_slice(share: Share) {
            symptom: format!("This sample was taken from {share} of the recorded requests."),
            cause: "Rates and speeds here are those of that slice, and not of all your traffic.",
            remedy: "Multiply a speed by that share for the whole, or sample without --clients, --host and --prefix.",
        };
    }

    "Reading a recording" {
        /// A file ends abruptly. Copy it again.
        TRUNCATED: Warning = truncated(file: &str) {
            symptom: format!("{file} is truncated."),
            cause: "It was read up to the cut, and what came after is missing.",
            remedy: "Copy or record it again to have all of it.",
            subject: file,
        };
        /// Much of the recording could not be read. Check `--log-format`.
        MUCH_SKIPPED: Warning = much_skipped(share: Share, commonest: SkipReason) {
            symptom: format!("{share} of the recording was skipped, mostly {commonest}."),
            cause: "The real traffic may have been more than this.",
            remedy: commonest.remedy(),
        };
        /// A long gap lowers the mean rate. Use `--since` or `--until`.
        LONG_SILENCE: Warning = long_silence(from: Timestamp, to: Timestamp, share: Share) {
            symptom: format!("No request comes from {from:.0} to {to:.0}, which is {share} of the recording's time."),
            cause: "If a file is missing or a clock was wrong, the mean rate is too low.",
            remedy: "Add the file, or leave that time out with --since or --until.",
        };
        /// Sizes or clients could not be read. Give `--log-format`.
        UNKNOWN_FIELDS: Warning = unknown_fields(lines: u64, first: &str) {
            symptom: found_at("Lines in no known layout", lines, first),
            cause: "Only the fields that are certain were read, so sizes or clients are missing.",
            remedy: SkipReason::NotARequest.remedy(),
        };
        /// Requests without a method count as GET. Log the method.
        METHOD_UNKNOWN: Warning = method_unknown(requests: u64, first: &str) {
            symptom: found_at("Requests with no method", requests, first),
            cause: "They count as GET, which some may not have been.",
            remedy: "Log the method, or say which field has it with --log-format.",
        };
        /// Redacted headers, cookies or parameters were dropped. Give valid ones with `-H`.
        REDACTED: Warning = redacted(requests: u64, first: &str) {
            symptom: found_at(
                "Requests with a placeholder such as REDACTED for a header, cookie or parameter",
                requests,
                first
            ),
            cause: "Those were dropped, so a server may take the requests for anonymous ones.",
            remedy: "Give valid ones with -H when you send the recording.",
        };
        /// The capture dropped packets. Record on a quieter host.
        PACKETS_LOST: Warning = packets_lost(lost: u64, captured: u64) {
            symptom: format!(
                "The capture lost {} of {}.",
                readable_number(lost as f64),
                counted((captured + lost) as f64, "packet")
            ),
            cause: "They came faster than they could be read, so requests are missing.",
            remedy: "Record on a less busy core or host, or use the access log.",
        };
        /// tcpdump ended early. Record again.
        CAPTURE_ENDED: Warning = capture_ended(tcpdump_output: &str) {
            symptom: "tcpdump ended early.",
            cause: "The trace holds what came until then, and how many packets were lost is unknown.",
            remedy: "Check that the interface stays up, and record again.",
            output: tcpdump_output,
        };
    }

    // `Doubt::left_out` raises these, in the words of the `SkipReason` that has the same code.
    "Traffic left out of a recording" {
        /// Requests too far out of order. Name joined logs one by one.
        OUT_OF_ORDER: Warning = out_of_order;
        /// Dates with the day or the month first. Give `--log-format`.
        AMBIGUOUS_DATE: Warning = ambiguous_date;
        /// Bodies over 16 MiB. Send them with `corewise load --body`.
        BODY_TOO_LARGE: Warning = body_too_large;
        /// Packets cut short. Capture with `tcpdump -s 0`.
        TRUNCATED_PACKETS: Warning = truncated_packets;
        /// Incomplete IP fragments. Capture without a port filter.
        FRAGMENTS: Warning = fragments;
        /// TLS connections. Use the access log.
        TLS: Warning = tls;
        /// QUIC packets. Use the access log.
        QUIC: Warning = quic;
        /// IPsec packets. Capture inside the tunnel.
        IPSEC: Warning = ipsec;
        /// WireGuard packets. Capture inside the tunnel.
        WIREGUARD: Warning = wireguard;
        /// Packets of another tunnel. Capture inside it.
        ENCAPSULATED: Warning = encapsulated;
    }
}

/// The constructors that choose among several codes, or word a registered code in a second way.
impl Doubt {
    /// For requests that the generator could not send on schedule.
    pub fn held_back(blocker: SendBlocker, requests: u64) -> Self {
        match blocker {
            SendBlocker::Connections => Self::connection_cap(requests),
            SendBlocker::Ports => Self::ports_exhausted(requests),
            SendBlocker::Descriptors => Self::descriptors_exhausted(requests),
            SendBlocker::Handshakes => Self::connections_growing(requests),
            SendBlocker::MaxRate => Self::max_rate(requests),
        }
    }

    /// `shared_cores`, where the placement keeps the generator apart and it still had to wait for its CPU.
    pub fn generator_waited_for_cpu(cpus: &CpuList, share: Share) -> Self {
        let symptom = format!("The generator waited for CPU {cpus} for {share} of the time.");
        let remedy =
            "Stop it, or move the generator with --generator-cpus. Pin a server that you started with taskset.";
        doubt(DoubtCode::SHARED_CORES, symptom, "Another program runs there, perhaps the server.", remedy)
    }

    /// `not_warmed_up`, for the warm-up of a replay.
    pub fn latency_drifts(before: Duration, last: Duration) -> Self {
        let [before, last] = [before, last].map(readable_time);
        let symptom = format!("Latency had not settled late in the warm-up: the mean went from {before} to {last}.");
        let cause = "The stack may be faster once its caches are full.";
        doubt(DoubtCode::NOT_WARMED_UP, symptom, cause, LONGER_REPLAY_WARMUP)
    }

    /// For a ratio that no reasonable budget would make narrow.
    pub fn ratio_stays_wide(half_width: Share, is_of_saturation: bool) -> Self {
        let symptom = format!("The ratio's confidence interval extends {half_width} from its estimate.");
        let cause = "The servers complete few requests, queue differently or vary in speed, so even a far longer run would leave it wide.";
        let remedy = match is_of_saturation {
            true => "Use a quieter machine, or judge only larger changes.",
            false => "To judge a small change, use corewise compare with --metric throughput or cpu.",
        };
        doubt(DoubtCode::WIDE_RATIO, symptom, cause, remedy)
    }

    /// For a comparison that has a ratio of throughputs, but none of capacities.
    pub fn no_capacity_ratio() -> Self {
        let cause =
            "The run was too short for the think time, too few requests met the SLO, or the generator was the limit.";
        let remedy = "Judge the change with --metric throughput or cpu, or give a larger --budget.";
        doubt(DoubtCode::WIDE_RATIO, "There is no ratio of the capacities.", cause, remedy)
    }

    /// For a search in which the server kept getting faster.
    pub fn never_settled(under_load: Duration) -> Self {
        let symptom = format!("The server's speed had not settled after {} under load.", readable_time(under_load));
        let cause = "It was still warming up, so it may carry more later.";
        doubt(DoubtCode::NOT_WARMED_UP, symptom, cause, "Give a larger --budget, or a --warmup.")
    }

    /// For recorded requests that were read only in part. `first` is the file and line of the first of them.
    pub fn missing_data(missing: MissingData, requests: u64, first: &str) -> Self {
        match missing {
            MissingData::Fields => Self::unknown_fields(requests, first),
            MissingData::Method => Self::method_unknown(requests, first),
            MissingData::Placeholder => Self::redacted(requests, first),
        }
    }

    /// For real traffic that an importer skipped, however little. None for a reason that may be harmless, such as a
    /// damaged line.
    pub fn left_out(reason: SkipReason, count: u64) -> Option<Self> {
        let code = match reason {
            SkipReason::OutOfOrder => DoubtCode::OUT_OF_ORDER,
            SkipReason::AmbiguousDate => DoubtCode::AMBIGUOUS_DATE,
            SkipReason::BodyTooLarge => DoubtCode::BODY_TOO_LARGE,
            SkipReason::CutPackets => DoubtCode::TRUNCATED_PACKETS,
            SkipReason::Encrypted => DoubtCode::TLS,
            SkipReason::Packets(PacketKind::Fragment) => DoubtCode::FRAGMENTS,
            SkipReason::Packets(PacketKind::Quic) => DoubtCode::QUIC,
            SkipReason::Packets(PacketKind::Ipsec) => DoubtCode::IPSEC,
            SkipReason::Packets(PacketKind::WireGuard) => DoubtCode::WIREGUARD,
            SkipReason::Packets(PacketKind::Tunnel) => DoubtCode::ENCAPSULATED,
            _ => return None,
        };
        let symptom = format!("Left out: {reason} ({}).", readable_number(count as f64));
        Some(doubt(code, symptom, "The real traffic was more than this.", reason.remedy()))
    }
}

const MORE_GENERATOR: &str =
    "Give the generator more cores (-t, --generator-cpus), more hosts (--agent) or a quieter machine.";
const ONLY_A_LOWER_BOUND: &str =
    "Its capacity is only a lower bound, so a ratio has one end at most, and a tie means nothing.";
const INTERLEAVE: &str = "Give compare the deployments themselves, so that it measures them in turns.";
const LONGER_REPLAY_WARMUP: &str = "Give a longer --warmup, and a later --since if there is no more traffic before it.";
const SAMPLE_IS_BIASED: &str = "Results over them will be off in the same way.";

/// A doubt with the severity that its code is registered with.
fn doubt(code: DoubtCode, symptom: impl Into<String>, cause: impl Into<String>, remedy: impl Into<Remedy>) -> Doubt {
    let severity = REGISTRY.iter().find(|entry| entry.code == code).map(|entry| entry.severity);
    Doubt::new(code, severity, symptom, cause, remedy)
}

fn had_to_wait(requests: u64, reason: &str) -> String {
    format!("{} had to wait because {reason}.", counted(requests as f64, "request"))
}

fn found_at(what: &str, count: u64, first: &str) -> String {
    format!("{what}: {}, the first at {first}.", readable_number(count as f64))
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    BTreeSet::from_iter(texts).into_iter().collect()
}

/// `workers=1,2,4`, cut short after eight values.
fn first_values(key: &str, values: &[String]) -> String {
    match values.split_at_checked(8) {
        Some((first, rest @ [_, ..])) => format!("{key}={} and {} more", first.join(","), rest.len()),
        _ => format!("{key}={}", values.join(",")),
    }
}
