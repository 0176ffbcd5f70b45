//! Refuses a study whose keys contradict each other, before any host is contacted.

use corewise_model::refuse;
use corewise_model::results::compare::Tolerance;
use corewise_model::text::BadInput;
use corewise_model::units::{Share, Span};

use super::target::Target;
use super::{ProtocolName, RunKeys, Study};

impl Study {
    /// Returns the target, if all is well.
    pub fn check(&self) -> Result<Target, BadInput> {
        let target = self.resolve_target()?;
        self.check_requests()?;
        self.check_protocol()?;
        self.run.headroom()?;
        self.check_hosts(&target)?;
        if self.target.cacert.is_some() && self.target.insecure {
            refuse!("give --cacert or --insecure, not both")
        } else if self.target.key.is_some() && self.target.cert.is_none() {
            refuse!("--key goes with --cert")
        } else if self.target.unix_socket.is_some()
            && (self.has_other_hosts() || !self.target.connect_to.is_empty() || !self.deployment.source.is_empty())
        {
            refuse!("a Unix socket is on this host; leave out --on, --agent, --connect-to and --source")
        } else if self.target.pid.is_some() && self.target.cgroup.is_some() {
            refuse!("give --pid or --cgroup, not both")
        } else {
            Ok(target)
        }
    }

    fn check_requests(&self) -> Result<(), BadInput> {
        let path = self.traffic.path.as_ref().map(ToString::to_string);
        // It is filled in within a URL's user and password.
        let has_variable = |text: &String| text.rsplit('@').next().is_some_and(|rest| rest.contains("{{env."));
        if self.target.url.iter().chain(&path).any(has_variable) {
            refuse!("{{{{env.NAME}}}} is not filled in within a URL or path; let the shell do that")
        } else if self.run.timeout.is_some_and(|timeout| timeout < Span::from_millis(1)) {
            refuse!("--timeout must be at least 1ms")
        } else if let Some(status) = self.traffic.expect_status.iter().find(|status| !(100..1000).contains(*status)) {
            refuse!("--expect-status: {status} is not a status, which has three digits")
        } else {
            Ok(())
        }
    }

    fn check_protocol(&self) -> Result<(), BadInput> {
        use ProtocolName::*;
        let (traffic, protocol) = (&self.traffic, self.protocol());
        let flags: [(_, _, &[ProtocolName]); _] = [
            ("--proto", !self.target.proto.is_empty(), &[Grpc]),
            ("--reply-field", traffic.reply_field.is_some(), &[WebSocket]),
            ("--method", traffic.method.is_some(), &[Http]),
            ("--expect-status", !traffic.expect_status.is_empty(), &[Http]),
            ("--http2", traffic.http2, &[Http, Grpc]),
            ("--new-connection", traffic.new_connection || traffic.workload.as_deref() == Some("tcp"), &[Http, Grpc]),
        ];
        if let Some((flag, ..)) = flags.iter().find(|(_, is_given, takers)| *is_given && !takers.contains(&protocol)) {
            refuse!("{flag} does not go with the protocol {protocol}")
        } else if traffic.protocol.is_some_and(|given| given != protocol) {
            refuse!("the URL's protocol is {protocol}; leave out --protocol")
        } else if traffic.streams.is_some() && protocol == Http && !traffic.http2 {
            refuse!("--streams goes with --http2, gRPC or WebSocket")
        } else if protocol == WebSocket
            && traffic.hold.is_some()
            && (traffic.streams.is_some() || traffic.reply_field.is_some())
        {
            refuse!("with --hold, every message on a WebSocket is an event; leave out --streams and --reply-field")
        } else {
            Ok(())
        }
    }

    fn check_hosts(&self, target: &Target) -> Result<(), BadInput> {
        let Self { deployment, run, .. } = self;
        let tiers: Vec<_> = deployment.on.iter().filter_map(|on| on.tier.as_ref()).collect();
        if deployment.sysroot.is_some() && !run.dry_run {
            return refuse!("--sysroot plans for another machine, so it needs --dry-run");
        } else if deployment.sysroot.is_some() && self.has_other_hosts() {
            return refuse!("--sysroot plans for one machine; leave out --on and --agent");
        } else if run.export.is_some() && !deployment.on.is_empty() && deployment.tune_host {
            return refuse!("--export with --tune-host reads the server's host; run corewise there, with --agent");
        } else if let Some(tier) = tiers.iter().find(|tier| tiers.iter().filter(|other| other == tier).count() > 1) {
            return refuse!("--on names the {tier} tier twice, and it takes one host");
        }
        match target {
            Target::Url(_) if deployment.on.len() > 1 || !tiers.is_empty() => {
                refuse!("with a URL, --on names the one host on which to watch the server")
            }
            Target::Containers(_) if !deployment.on.is_empty() => {
                refuse!("containers start on this host; run corewise on theirs, and send the load with --agent")
            }
            Target::Url(_) | Target::Containers(_) => Ok(()),
            Target::Command(stack) | Target::Stack(stack) => {
                let hint = |cause| BadInput(format!("--on: {cause}; --on with no tier takes the rest of the stack"));
                tiers.iter().try_for_each(|tier| stack.check_movable(tier)).map_err(hint)
            }
        }
    }

    pub fn has_other_hosts(&self) -> bool {
        !self.deployment.on.is_empty() || !self.deployment.agent.is_empty()
    }
}

impl RunKeys {
    pub fn headroom(&self) -> Result<Option<Share>, BadInput> {
        self.headroom.as_deref().map(Share::of_percentage).transpose().map_err(|cause| cause.within("--headroom"))
    }

    pub fn regression_tolerance(&self) -> Result<Option<Tolerance>, BadInput> {
        let parsed = self.max_regression.as_deref().map(str::parse).transpose();
        parsed.map_err(|cause: BadInput| cause.within("--max-regression"))
    }
}
