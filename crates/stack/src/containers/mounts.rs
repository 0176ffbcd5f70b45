//! Keeps a run from writing to the user's files and volumes. Bind mounts are copied, and volumes start empty.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::project::{Keys, Project, list};

pub const SHARE_FLAG: &str = "--allow-shared-mounts";
/// Each start makes its own copy, and a search has up to four deployments running.
const MAX_COPY_BYTES: u64 = 2 << 30;
/// What a file takes of a disk at least. It bounds the number of files too.
const BLOCK_BYTES: u64 = 4096;

/// One entry of a service's `volumes`, in either syntax.
struct Mount {
    source: MountSource,
    /// Also true if the engine changes the source's owner (`U`), or gives it a private SELinux label (`Z`).
    is_writable: bool,
}

enum MountSource {
    Bind(PathBuf),
    Volume(String),
    /// A tmpfs, an image or an anonymous volume, none of which outlives the container.
    Private,
}

impl Mount {
    fn of(entry: &Value, folder: &Path) -> Self {
        let (source, is_bind, is_writable) = match entry.as_str().map(|text| Vec::from_iter(text.split(':'))).as_deref()
        {
            Some([source, _, modes @ ..]) => {
                let has = |mode| modes.iter().flat_map(|modes| modes.split(',')).any(|given| given == mode);
                (Some(*source), source.starts_with(['/', '.', '~']), !has("ro") || has("U") || has("Z"))
            }
            _ => {
                let source = entry["source"].as_str().filter(|_| entry["type"] != "image");
                (source, entry["type"] == "bind", entry["read_only"] != true || entry["bind"]["selinux"] == "Z")
            }
        };
        let source = match source.filter(|source| !source.is_empty()) {
            Some(path) if is_bind => {
                let in_home = path.strip_prefix('~').zip(std::env::home_dir());
                let path = in_home.map_or(folder.join(path), |(rest, home)| home.join(rest.trim_start_matches('/')));
                MountSource::Bind(path.canonicalize().unwrap_or(path))
            }
            Some(name) => MountSource::Volume(name.to_owned()),
            None => MountSource::Private,
        };
        Self { source, is_writable }
    }
}

/// The sources of a project's bind mounts.
pub fn bound_paths(project: &Project, folder: &Path) -> Vec<PathBuf> {
    let path = |entry| if let MountSource::Bind(path) = Mount::of(entry, folder).source { Some(path) } else { None };
    project.services.values().flat_map(|service| list(service, "volumes")).filter_map(path).collect()
}

/// What a start must do about a project's mounts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MountPlan {
    /// The files and folders to copy, none of which is within another. One that is missing becomes an empty folder.
    pub copied: Vec<PathBuf>,
    /// The volumes that are used as they are.
    kept_volumes: BTreeSet<String>,
    /// The named volumes that each start creates anew.
    pub new_volumes: BTreeSet<String>,
    /// Whether a service gets a socket of this host, such as the engine's.
    pub shares_socket: bool,
}

impl MountPlan {
    /// What cannot be copied is refused, unless the user lets the run share it.
    pub fn of(project: &Project, folder: &Path, may_share: bool) -> Result<Self, BadInput> {
        let (mut plan, mut to_copy) = (Self::default(), BTreeSet::new());
        for (name, service) in &project.services {
            let share = |what: String| match may_share {
                true => Ok(()),
                false => refuse!("{name} mounts {what}; if the run may change it, give {SHARE_FLAG}"),
            };
            let containers = list(service, "volumes_from").iter().filter_map(Value::as_str);
            let is_outside = |from: &&str| {
                let other = from.strip_prefix("service:").unwrap_or(from).split(':').next().unwrap_or_default();
                !project.services.contains_key(other)
            };
            containers.filter(is_outside).try_for_each(|from| share(format!("the volumes of {from}")))?;
            for Mount { source, is_writable } in list(service, "volumes").iter().map(|entry| Mount::of(entry, folder)) {
                match source {
                    MountSource::Bind(path) => match obstacle(&path, is_writable) {
                        Some(why) => {
                            share(format!("{}, which is not copied because {why}", path.display()))?;
                            plan.shares_socket |= path.metadata().is_ok_and(|found| found.file_type().is_socket());
                        }
                        // An engine would create a missing folder.
                        None => to_copy.extend((is_writable || !path.exists()).then_some(path)),
                    },
                    MountSource::Volume(volume) if is_stored_outside(project, &volume) => {
                        if is_writable {
                            share(format!("the volume {volume}, whose data is outside the project"))?;
                        }
                        plan.kept_volumes.insert(volume);
                    }
                    MountSource::Volume(volume) => _ = plan.new_volumes.insert(volume),
                    MountSource::Private => {}
                }
            }
        }
        for path in to_copy {
            if !plan.copied.iter().any(|outer| path.starts_with(outer)) {
                plan.copied.push(path);
            }
        }
        Ok(plan)
    }

    /// Where the copy of `path` is under `copies`, if it has one.
    pub fn copy_of(&self, path: &Path, copies: &Path) -> Option<PathBuf> {
        let within = |(index, outer): (usize, &PathBuf)| {
            Some(
                copies
                    .join(index.to_string())
                    .components()
                    .chain(path.strip_prefix(outer).ok()?.components())
                    .collect(),
            )
        };
        self.copied.iter().enumerate().find_map(within)
    }

    /// Points the mounts at the copies, also read-only ones, which should see what other services write. Volumes lose
    /// their fixed names.
    pub fn apply(&self, project: &mut Project, folder: &Path, copies: &Path) {
        let lists = project.services.values_mut().filter_map(|service| service.get_mut("volumes")?.as_array_mut());
        for entry in lists.flatten() {
            let MountSource::Bind(path) = Mount::of(entry, folder).source else { continue };
            let source = self.copy_of(&path, copies).unwrap_or(path).display().to_string();
            match entry.as_str().and_then(|text| text.split_once(':')) {
                Some((_, rest)) => *entry = format!("{source}:{rest}").into(),
                None => entry["source"] = source.into(),
            }
        }
        for (name, volume) in project.declared_mut("volumes") {
            let is_kept = self.kept_volumes.contains(name);
            if !is_kept && !is_tmpfs(volume) {
                *volume = Keys::new().into();
            } else if !is_external(volume) {
                volume.as_object_mut().into_iter().for_each(|keys| _ = keys.remove("name"));
            }
        }
    }
}

fn is_external(volume: &Value) -> bool {
    !matches!(volume["external"], Value::Null | Value::Bool(false))
}

fn is_tmpfs(volume: &Value) -> bool {
    volume["driver_opts"]["type"] == "tmpfs"
}

/// A driver or its options can make a new volume stand for a folder, a disk or a network share.
fn is_stored_outside(project: &Project, name: &str) -> bool {
    project.rest.get("volumes").and_then(|volumes| volumes.get(name)).is_some_and(|volume| {
        let has_options = volume["driver_opts"].as_object().is_some_and(|options| !options.is_empty());
        is_external(volume)
            || volume["driver"].as_str().is_some_and(|driver| driver != "local")
            || (has_options && !is_tmpfs(volume))
    })
}

/// Why a bind mount can neither be copied nor safely be used as it is.
fn obstacle(path: &Path, is_writable: bool) -> Option<String> {
    match path.metadata() {
        // A socket takes writes even through a read-only mount.
        Ok(found) if !found.is_dir() && !found.is_file() => Some("it is a socket or a device".to_owned()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        _ if !is_writable => None,
        _ if ["/dev", "/proc", "/sys"].iter().any(|top| path.starts_with(top)) => Some("it is the kernel's".to_owned()),
        _ if std::env::temp_dir().starts_with(path) => Some("the copy would be within it (see TMPDIR)".to_owned()),
        _ => check_size(path).err(),
    }
}

fn check_size(path: &Path) -> Result<(), String> {
    let (mut unread, mut bytes) = (vec![path.to_owned()], 0);
    while let Some(path) = unread.pop() {
        let unreadable = |error| format!("{} cannot be read ({error})", path.display());
        let found = path.symlink_metadata().map_err(unreadable)?;
        bytes += found.len().max(BLOCK_BYTES);
        if bytes > MAX_COPY_BYTES {
            return Err(format!("it holds over {} GiB", MAX_COPY_BYTES >> 30));
        } else if found.is_dir() {
            unread.extend(fs::read_dir(&path).map_err(unreadable)?.flatten().map(|entry| entry.path()));
        } else if found.is_file() {
            fs::File::open(&path).map_err(unreadable)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::project::tests::read;
    use super::*;

    const VOLUMES: &str = "volumes:\n  own: {name: fixed}\n  theirs: {external: true, name: real}\n  \
                           bound: {name: b, driver_opts: {o: bind, device: /srv}}";

    #[test]
    fn writable_mounts_get_one_copy_and_volumes_lose_their_names() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("data/inner")).unwrap();
        fs::write(top.join("conf"), "").unwrap();
        std::os::unix::fs::symlink("data", top.join("link")).unwrap();
        let mounts = "['./link:/a:rw,z', './conf:/b:ro', './new:/c:ro', 'own:/d', 'theirs:/e:ro', /f, \
                      {type: bind, source: ./data/inner, target: /g, read_only: true}]";
        let mut project = read(&format!("services:\n  a: {{volumes: {mounts}}}\n{VOLUMES}"), &top).unwrap();
        let plan = MountPlan::of(&project, &top, false).unwrap();
        assert_eq!(plan.copied, [top.join("data"), top.join("new")]);
        assert_eq!(plan.new_volumes, ["own".to_owned()].into());
        assert!(["./conf:/b:ro,Z", "./conf:/b:U,ro"].into_iter().all(|it| Mount::of(&it.into(), &top).is_writable));
        plan.apply(&mut project, &top, Path::new("/copies"));
        let (conf, inner) = (format!("{}/conf:/b:ro", top.display()), "/copies/0/inner");
        let inner = json!({"type": "bind", "source": inner, "target": "/g", "read_only": true});
        let expected = json!(["/copies/0:/a:rw,z", conf, "/copies/1:/c:ro", "own:/d", "theirs:/e:ro", "/f", inner]);
        assert_eq!(project.services["a"]["volumes"], expected);
        assert_eq!(
            project.rest["volumes"],
            json!({"own": {}, "bound": {}, "theirs": {"external": true, "name": "real"}})
        );
    }

    #[test]
    fn what_cannot_be_copied_needs_the_flag() {
        let folder = tempfile::tempdir().unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(folder.path().join("socket")).unwrap();
        fs::File::create(folder.path().join("large")).unwrap().set_len(MAX_COPY_BYTES + 1).unwrap();
        for (service, cause) in [
            ("volumes: ['theirs:/a']", "the volume theirs"),
            ("volumes: [{type: volume, source: bound, target: /a}]", "the volume bound"),
            ("volumes: ['./socket:/a:ro']", "a socket"),
            ("volumes: ['./large:/a']", "over 2 GiB"),
            ("volumes_from: ['container:live:rw']", "container:live"),
        ] {
            let project = read(&format!("services:\n  a: {{{service}}}\n{VOLUMES}"), folder.path()).unwrap();
            let refusal = MountPlan::of(&project, folder.path(), false).unwrap_err().0;
            assert!(refusal.contains(cause) && refusal.contains(SHARE_FLAG), "{refusal}");
            let plan = MountPlan::of(&project, folder.path(), true).unwrap();
            assert_eq!((plan.copied.len(), plan.shares_socket), (0, cause == "a socket"));
        }
    }
}
