//! `ssh://[USER@]HOST[:PORT]`: the user's own OpenSSH client, with their config and their known hosts.

use std::num::NonZeroU16;
use std::str::FromStr;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::launch::runner::{RemoteRunner, is_plain, owned};

/// These override the user's config. None of them weakens a check.
const OPTIONS: &[&str] = &[
    // Nobody could respond to the prompts of many clients at once, or to one in the middle of a run.
    "BatchMode=yes",
    // Every byte must pass unchanged.
    "RequestTTY=no",
    "EscapeChar=none",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    // Reuse a shared connection if one is open, but open none, since it would outlive the run.
    "ControlMaster=no",
    "ConnectTimeout=10",
    "ServerAliveInterval=3",
    "ServerAliveCountMax=3",
    // Banners would be printed among the progress.
    "LogLevel=ERROR",
];

/// The ssh that `ProxyJump` starts gets none of the options. From OpenSSH 8.4 these variables make its prompts fail.
const NO_PROMPTS: &[(&str, &str)] = &[("SSH_ASKPASS_REQUIRE", "force"), ("SSH_ASKPASS", "false")];

const REMEDIES: &[(&str, &str)] = &[
    ("Host key verification failed", "connect once with ssh, and check the key that it shows"),
    ("Permission denied (", "corewise cannot ask for a password or passphrase: add a key with ssh-add"),
    ("kex_exchange_identification", "with many agents behind one sshd, its MaxStartups may be too low"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    user: Option<String>,
    host: String,
    port: Option<NonZeroU16>,
}

impl FromStr for Destination {
    type Err = BadInput;

    /// Reads what follows `ssh:`.
    fn from_str(text: &str) -> Result<Self, BadInput> {
        let Some(text) = text.strip_prefix("//") else { return refuse!("write ssh://[USER@]HOST[:PORT]") };
        let text = text.strip_suffix('/').unwrap_or(text);
        let (user, place) = text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user), place));
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
            _ => (place, None),
        };
        // A config may put both names into a shell command, as ProxyCommand does.
        if user.is_some_and(|user| !is_plain(user, "._-@")) {
            return refuse!("a user's name has letters, digits and . _ - @ only, and a password cannot be given");
        }
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let Some(host) = bracketed.filter(|host| is_plain(host, ":.%_-")).or(is_plain(host, "._-").then_some(host))
        else {
            return refuse!(
                "'{place}' is not a host; write ssh://[USER@]HOST[:PORT], with an IPv6 address in brackets"
            );
        };
        let port =
            port.map(|port| port.parse().map_err(|_| BadInput(format!("'{port}' is not a port; use 1 to 65535"))));
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port: port.transpose()? })
    }
}

impl Destination {
    pub fn runner(&self) -> RemoteRunner {
        let mut prefix = owned(&["ssh"]);
        prefix.extend(OPTIONS.iter().map(|option| format!("-o{option}")));
        prefix.extend(self.user.iter().map(|user| format!("-l{user}")));
        prefix.extend(self.port.map(|port| format!("-p{port}")));
        prefix.extend(owned(&["--", &self.host]));
        RemoteRunner {
            name: self.host.clone(),
            prefix,
            through_shell: true,
            env: NO_PROMPTS,
            remedies: REMEDIES,
            ..RemoteRunner::default()
        }
    }
}
