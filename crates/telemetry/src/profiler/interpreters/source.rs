//! Tells from a function's path whose code it is, and shortens the path to one that is the same wherever the
//! application is installed.

use std::collections::HashMap;
use std::path::Path;

use corewise_model::profile::{CodeLayer, Runtime, SourcePlace, StackFrame};
use corewise_model::text::file_name;

use super::function::{Function, MAX_CACHED};

/// The short path and the layer of each file.
#[derive(Default)]
pub struct SourceNames(HashMap<String, (String, CodeLayer)>);

impl SourceNames {
    /// `pid` is a process that runs the function, in whose file system its path is valid.
    pub fn frame(&mut self, pid: i32, function: &Function) -> StackFrame {
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        let exists = |path: &Path| Path::new(&format!("/proc/{pid}/root/{}", path.display())).exists();
        let classify = |path: &String| match function.runtime {
            Runtime::Php => php_file(path, exists),
            _ => python_file(path, exists),
        };
        let known = function.path.clone().map(|path| self.0.entry(path).or_insert_with_key(classify).clone());
        let (file, layer) = known.map_or((None, CodeLayer::Library), |(file, layer)| (Some(file), layer));
        let module = file.as_deref().map_or("php", file_name).to_owned();
        StackFrame {
            function: Some(function.name.clone().unwrap_or_else(|| format!("top level of {module}"))),
            module,
            layer,
            source: Some(SourcePlace {
                runtime: function.runtime,
                file,
                line: Some(function.line).filter(|&line| line > 0),
            }),
        }
    }
}

/// What follows the last folder of this name.
fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    path.rsplit_once(&format!("/{folder}/")).map(|(_, rest)| rest)
}

/// The path from `folder` on, or else the file's name.
fn relative_to(path: &str, folder: Option<&Path>) -> String {
    let rest = folder.and_then(|folder| Path::new(path).strip_prefix(folder).ok()?.to_str());
    rest.unwrap_or(file_name(path)).to_owned()
}

fn python_file(path: &str, exists: impl Fn(&Path) -> bool) -> (String, CodeLayer) {
    let installed = below(path, "site-packages").or_else(|| below(path, "dist-packages"));
    let standard =
        ["/lib/python3.", "/lib64/python3."].iter().find_map(|it| Some(path.split_once(it)?.1.split_once('/')?.1));
    // Such as `<frozen importlib._bootstrap>`, or the `<string>` of a dataclass's methods.
    let generated = path.starts_with('<').then_some(path);
    // Such as /usr/bin/gunicorn.
    let launcher = below(path, "bin").filter(|name| !name.contains(['/', '.']));
    if let Some(short) = installed.or(standard).or(generated).or(launcher) {
        return (short.to_owned(), CodeLayer::Library);
    }
    let above_packages = Path::new(path).ancestors().skip(1).find(|folder| !exists(&folder.join("__init__.py")));
    (relative_to(path, above_packages), CodeLayer::Application)
}

fn php_file(path: &str, exists: impl Fn(&Path) -> bool) -> (String, CodeLayer) {
    let kept = |folder: &str| below(path, folder).map(|rest| format!("{folder}/{rest}"));
    let packaged = || path.strip_prefix("/usr/share/php/").map(str::to_owned);
    if let Some(short) = ["vendor", "wp-includes", "wp-admin"].into_iter().find_map(kept).or_else(packaged) {
        return (short, CodeLayer::Library);
    }
    if let Some(short) = below(path, "wp-content") {
        return (short.to_owned(), CodeLayer::Application);
    }
    let (name, folders) = (file_name(path), || Path::new(path).ancestors().skip(1));
    let has = |folder: &Path, file| exists(&folder.join(file));
    let is_core_name = name.starts_with("wp-") || matches!(name, "index.php" | "xmlrpc.php");
    // wp-config.php may lie elsewhere. It is the user's, but all that it does is to start WordPress.
    if name == "wp-config.php" || (is_core_name && folders().next().is_some_and(|folder| has(folder, "wp-includes"))) {
        return (name.to_owned(), CodeLayer::Library);
    }
    let root = ["composer.json", "index.php"].into_iter().find_map(|file| folders().find(|folder| has(folder, file)));
    (relative_to(path, root), CodeLayer::Application)
}

#[cfg(test)]
mod tests {
    use super::*;
    use CodeLayer::{Application, Library};

    #[test]
    fn python_paths_are_shortened_and_told_from_libraries() {
        let exists = |path: &Path| path == Path::new("/usr/share/site/shop/__init__.py");
        for (path, short, layer) in [
            ("/usr/share/site/shop/views.py", "shop/views.py", Application),
            ("/tmp/x1/views.py", "views.py", Application),
            ("/srv/bin/serve.py", "serve.py", Application),
            ("/usr/lib/python3/dist-packages/django/shortcuts.py", "django/shortcuts.py", Library),
            ("/app/.venv/lib/python3.12/site-packages/flask/app.py", "flask/app.py", Library),
            ("/usr/lib/python3.11/json/encoder.py", "json/encoder.py", Library),
            ("/usr/bin/gunicorn", "gunicorn", Library),
            ("<frozen abc>", "<frozen abc>", Library),
        ] {
            assert_eq!(python_file(path, exists), (short.to_owned(), layer));
        }
    }

    #[test]
    fn php_paths_are_shortened_and_told_from_libraries() {
        let files = ["/usr/share/wordpress/wp-includes", "/srv/composer.json", "/srv/public/index.php"];
        let exists = |path: &Path| files.iter().any(|file| path == Path::new(file));
        for (path, short, layer) in [
            ("/usr/share/wordpress/index.php", "index.php", Library),
            ("/usr/share/wordpress/wp-settings.php", "wp-settings.php", Library),
            ("/var/www/wp-config.php", "wp-config.php", Library),
            ("/usr/share/wordpress/wp-includes/blocks/query.php", "wp-includes/blocks/query.php", Library),
            ("/var/lib/wordpress/wp-content/themes/plain/index.php", "themes/plain/index.php", Application),
            ("/usr/share/php/Twig/Template.php", "Twig/Template.php", Library),
            ("/srv/vendor/twig/Template.php", "vendor/twig/Template.php", Library),
            ("/srv/public/index.php", "public/index.php", Application),
            ("/srv/app/Cart.php", "app/Cart.php", Application),
        ] {
            assert_eq!(php_file(path, exists), (short.to_owned(), layer));
        }
    }
}
