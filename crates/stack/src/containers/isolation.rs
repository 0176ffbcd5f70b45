//! Removes from a project the names, ports and networks that a running copy of it would share.

use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde_json::{Value, json};

use super::project::{Keys, Project, list, mapping};

/// Refuses what cannot be isolated.
pub fn check(project: &Project) -> Result<(), BadInput> {
    for (name, service) in &project.services {
        let mode = service.get("network_mode").and_then(Value::as_str).unwrap_or_default();
        let mut networks = service.get("networks").and_then(Value::as_object).into_iter().flat_map(Keys::values);
        let fault = if mode == "host" || mode.starts_with("container:") || mode.starts_with("ns:") {
            format!("network_mode: {mode}")
        } else if networks.any(|network| network.get("ipv4_address").or(network.get("ipv6_address")).is_some()) {
            "a fixed IP address".to_owned()
        } else if !list(service, "external_links").is_empty() {
            "external_links".to_owned()
        } else if service.contains_key("provider") {
            "a provider".to_owned()
        } else {
            continue;
        };
        return refuse!(
            "{name} has {fault}, so the run could not be kept apart from your own containers; remove that, or start \
             the file yourself and give its URL"
        );
    }
    Ok(())
}

/// No port stays published, and every network becomes a new bridge.
///
/// Labels go too, since the user's own Traefik or Caddy would route real requests by them. They stay if a service
/// `may_read_labels`.
pub fn isolate(project: &mut Project, may_read_labels: bool) {
    project.rest.retain(|key, _| key != "name" && !key.starts_with("x-"));
    // A pod would not carry the project's label, by which everything is removed.
    project.rest.insert("x-podman".to_owned(), json!({"in_pod": false}));
    for (_, network) in project.declared_mut("networks") {
        let is_internal = network["internal"] == true;
        *network = if is_internal { json!({"internal": true}) } else { json!({}) };
    }
    for service in project.services.values_mut() {
        // A restart would hide a crash. A pull or a build at each start would replace the user's image.
        for key in ["ports", "restart", "publishall"] {
            service.remove(key);
        }
        service.retain(|key, value| key != "pull_policy" || value == "never");
        service.retain(|key, _| may_read_labels || (key != "labels" && key != "label_file"));
        for (key, inner) in [("deploy", "restart_policy"), ("build", "tags")] {
            service.get_mut(key).and_then(Value::as_object_mut).into_iter().for_each(|keys| _ = keys.remove(inner));
        }
        if let Some(name) = service.remove("container_name").filter(|_| !service.contains_key("network_mode")) {
            add_alias(service, name);
        }
    }
}

/// Other services may call a container by its fixed name.
fn add_alias(service: &mut Keys, name: Value) {
    let Some(networks) = mapping(service, "networks").as_object_mut() else { return };
    if networks.is_empty() {
        networks.insert("default".to_owned(), Value::Null);
    }
    for network in networks.values_mut() {
        let mut keys = network.as_object().cloned().unwrap_or_default();
        keys.insert("aliases".to_owned(), list(&keys, "aliases").iter().chain([&name]).cloned().collect());
        *network = keys.into();
    }
}

#[cfg(test)]
mod tests {
    use super::super::project::tests::read;
    use super::*;

    #[test]
    fn nothing_fixed_is_left() {
        let text = "name: shop\nnetworks:\n  edge: {external: true, name: live}\n  back: {internal: true, name: b}\n\
                    services:\n  a: {container_name: web, ports: [80], restart: always, networks: [edge]}\n  \
                    b: {container_name: db, pull_policy: always, labels: [traefik.enable=true]}";
        let mut project = read(text, "/".as_ref()).unwrap();
        check(&project).unwrap();
        isolate(&mut project, false);
        let [a, b] =
            [("edge", "web"), ("default", "db")].map(|(on, name)| json!({"networks": {on: {"aliases": [name]}}}));
        assert_eq!(json!(project.services), json!({"a": a, "b": b}));
        assert_eq!(project.rest["networks"], json!({"edge": {}, "back": {"internal": true}}));
        assert!(!project.rest.contains_key("name"));
        for keys in ["network_mode: host", "networks: {a: {ipv4_address: 10.0.0.2}}", "external_links: [db]"] {
            assert!(check(&read(&format!("services: {{a: {{{keys}}}}}"), "/".as_ref()).unwrap()).is_err(), "{keys}");
        }
    }
}
