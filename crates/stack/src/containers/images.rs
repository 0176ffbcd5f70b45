//! Decides which image each service runs, where the user's flags change that.

use std::collections::BTreeMap;

use corewise_model::settings::Settings;
use serde_json::Value;

use super::project::{Keys, Project, mapping};
use super::variables::references;

/// Puts `image` in the place of the other versions of it, or else of the target's. Returns the services that get it.
///
/// The target is often a proxy in front of the application, and workers and migrations must match the application.
pub fn replace(project: &mut Project, image: &str, target: &str) -> Vec<String> {
    let is_version = |service: &Keys| name_of(service).map(repository) == Some(repository(image));
    let has_versions = project.services.values().any(is_version);
    let mut replaced = Vec::new();
    for (name, service) in &mut project.services {
        if is_version(service) || (!has_versions && name == target) {
            service.remove("build");
            service.insert("image".to_owned(), image.into());
            replaced.push(name.clone());
        }
    }
    replaced
}

/// Takes the name from each image whose build uses one of `variables`, so that each start builds its own. A compose
/// program would otherwise run the image that has the name already, whatever it was built with.
///
/// `written` is the services before any variable is filled in.
pub fn rebuild_with(project: &mut Project, written: BTreeMap<String, Value>, variables: &Settings) {
    for (name, _) in written.into_iter().filter(|(_, service)| uses_any(&service["build"], variables)) {
        let keys = project.services.get(&name).and_then(|service| service.get("image").zip(service.get("build")));
        let Some((image, build)) = keys.map(|(image, build)| (image.clone(), build.clone())) else { continue };
        for service in project.services.values_mut().filter(|service| service.get("image") == Some(&image)) {
            service.retain(|key, _| key != "image" && key != "pull_policy");
            service.entry("build").or_insert_with(|| build.clone());
        }
    }
}

fn uses_any(build: &Value, variables: &Settings) -> bool {
    let mut keys = build.as_object().cloned().unwrap_or_default();
    // An argument without a value takes that of the variable of its name.
    let mut arguments = mapping(&mut keys, "args").as_object().into_iter().flatten();
    arguments.any(|(name, value)| value.is_null() && variables.contains_key(name))
        || references(&build.to_string()).iter().any(|reference| variables.contains_key(reference.name))
}

pub fn name_of(service: &Keys) -> Option<&str> {
    service.get("image")?.as_str()
}

/// The name without its tag, its digest and the prefixes that engines add by themselves.
fn repository(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or(image);
    let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
    ["localhost/", "docker.io/", "library/"].iter().fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::project::tests::read;
    use super::*;

    const FILE: &str = "services:\n  proxy: {image: 'hub:5000/nginx'}\n  worker: {image: shop}\n  \
                        app: {image: shop, build: {context: /src, args: [JIT, 'BASE=${PYTHON}']}}";

    #[test]
    fn an_image_replaces_its_other_versions_or_else_the_targets() {
        let replaced = |image| replace(&mut read(FILE, "/".as_ref()).unwrap(), image, "proxy");
        assert_eq!(replaced("docker.io/library/shop:new@sha256:1"), ["app", "worker"]);
        assert_eq!(replaced("hub:5000/shop"), ["proxy"]);
    }

    #[test]
    fn a_variable_of_a_build_gives_each_user_of_the_image_a_new_one() {
        for (variable, is_rebuilt) in [("PYTHON", true), ("JIT", true), ("BASE", false), ("WORKERS", false)] {
            let mut project = read(FILE, "/".as_ref()).unwrap();
            let written = project.services.iter().map(|(name, keys)| (name.clone(), json!(keys))).collect();
            rebuild_with(&mut project, written, &[(variable.into(), "1".into())].into());
            let [app, worker, proxy] = ["app", "worker", "proxy"].map(|name| &project.services[name]);
            assert_eq!((name_of(app).is_none(), app == worker), (is_rebuilt, is_rebuilt), "{variable}");
            assert!(name_of(proxy).is_some());
        }
    }
}
