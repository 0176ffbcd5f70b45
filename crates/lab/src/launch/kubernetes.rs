//! `k8s:NAMESPACE/POD` and `k8s:NAMESPACE/SELECTOR`: pods that are running already, through the user's kubectl.

use std::process::Command;
use std::str::FromStr;
use std::sync::atomic::AtomicBool;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::launch::replies::running_pod;
use crate::launch::runner::{RemoteRunner, is_plain, owned};
use crate::launch::subprocess::{OUTPUT_TIMEOUT, Subprocess};

const COLUMNS: &str =
    r#"--output=jsonpath={range .items[*]}{.metadata.name} {.status.phase} {.metadata.deletionTimestamp}{"\n"}{end}"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pods {
    namespace: String,
    /// The option of `kubectl get` that picks them.
    selection: String,
}

impl FromStr for Pods {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (namespace, pods) = text.split_once('/').unwrap_or_default();
        let selection = match pods {
            _ if !is_plain(namespace, "-") => None,
            name if is_plain(name, ".-") => Some(format!("--field-selector=metadata.name={name}")),
            labels if labels.contains(['=', '(']) => Some(format!("--selector={labels}")),
            _ => None,
        };
        match selection {
            Some(selection) => Ok(Self { namespace: namespace.to_owned(), selection }),
            None => refuse!("write k8s:NAMESPACE/POD or k8s:NAMESPACE/LABEL=VALUE, as in k8s:default/app=load"),
        }
    }
}

impl Pods {
    pub fn find(&self, cancelled: &AtomicBool) -> Result<Vec<RemoteRunner>, String> {
        let namespace = format!("--namespace={}", self.namespace);
        let mut get = Command::new("kubectl");
        get.args(["get", "pods", &namespace, &self.selection, COLUMNS]);
        let mut runners = Vec::new();
        for line in Subprocess::start(get)?.read_to_end(OUTPUT_TIMEOUT, cancelled)? {
            if let Some(pod) = running_pod(&line)? {
                let prefix = owned(&["kubectl", "exec", "--stdin", "--quiet", &namespace, pod, "--"]);
                runners.push(RemoteRunner { name: pod.to_owned(), prefix, ..RemoteRunner::default() });
            }
        }
        if runners.is_empty() { Err("no such pod is running".to_owned()) } else { Ok(runners) }
    }
}
