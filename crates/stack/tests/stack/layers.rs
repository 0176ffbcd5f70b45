//! Profiles that build on others, repeat processes, set things up and take folders.

use super::*;

/// It prints each copy's config and then fails, so that the test sees the output.
const BASE: &str = r#"format_version = 1
description = "base"
configs = ["a.conf"]
[[processes]]
tier = "web"
program = "sh"
config = "a.conf"
arguments = ["-c", "cat $0/*a.conf; echo $# $A $B; exit 1", "{{scratch}}", "{% if size > 5 %}large{% endif %}"]
env = { A = "a", B = "b" }
[settings]
size = { description = "", type = "integer", default = 1 }
double = { description = "", type = "integer", default = "{{ size * 2 }}" }
"#;

fn layered(template: &str) -> Fixture {
    let fixture = Fixture::new();
    fs::create_dir(fixture.path("base")).unwrap();
    fixture.write("base/stack.toml", BASE);
    fixture.write("base/a.conf", "{{double}} {% block rest %}base{% endblock %};");
    fixture.write("a.conf", template);
    fixture
}

#[test]
fn a_profile_inherits_what_it_does_not_set() {
    let fixture = layered("{% extends 'base/a.conf' %}{% block rest %}own {{index}}{% endblock %}");
    let output = |profile, given| fixture.start(&fixture.resolve(profile, given).unwrap()).err().unwrap().output;
    assert_eq!(output("extends = ['base']", ""), "2 base;0 a b");
    assert_eq!(output("extends = ['base']\npresets.tuned.size = 6", ""), "12 base;1 a b");
    fs::remove_file(fixture.path("scratch/a.conf")).unwrap();
    let own = "extends = ['base']\nconfigs = ['a.conf']\n[[processes]]\ntier = 'web'\ncount = '{{size}}'\nenv.B = 'c'";
    assert_eq!(output(own, "size=2"), "4 own 0;4 own 1;0 a c");
}

#[test]
fn a_mistake_in_any_layer_is_rejected_with_its_location() {
    let fixture = layered("{% extends 'base/a.conf' %}\n{% block rest %}{{ sizes }}{% endblock %}");
    for (profile, error) in [
        ("extends = ['base']\nconfigs = ['a.conf']", "did you mean 'size'? (a.conf, line 2)"),
        ("extends = ['ngnix']", "did you mean 'nginx'?"),
        ("extends = ['.']", "extends itself"),
        ("extends = ['base']\n[[processes]]\ntier = 'wbe'", "the tier 'wbe' has no program"),
        ("extends = ['base']\n[[processes]]\ntier = 'web'\nconfig = 'b.conf'", "did you mean 'a.conf'?"),
        ("extends = ['base']\n[[processes]]\ntier = 'web'\ncount = 1000", "from 0 to 256"),
        ("extends = ['base']\n[[processes]]\ntier = 'web'\ncpus = '1000'", "but the server has CPU"),
        ("extends = ['base']\npresets.tuned.size = '{{double}}'", "(in '{{double}}')"),
        ("extends = ['base']\npresets.tuned.size = \"{{ installed('/no/*.so', 'a-b') }}\"", "sudo apt install a-b"),
    ] {
        assert_contains(&fixture.resolve(profile, "").unwrap_err().0, error);
    }
}

#[test]
fn a_program_is_found_under_its_newest_version() {
    let fixture = Fixture::new();
    for (name, target) in [("server8.9", "false"), ("server8.10", "true"), ("server9x", "false")] {
        std::os::unix::fs::symlink(Path::new("/bin").join(target), fixture.path(name)).unwrap();
    }
    let path = fixture.0.path().display();
    let profile = format!("[[processes]]\ntier = 'web'\nprogram = 'server'\npackage = 'a'\nenv.PATH = '{path}'");
    assert_contains(
        &fixture.start(&fixture.resolve(&profile, "").unwrap()).err().unwrap().message,
        "server8.10 exited",
    );
}

#[test]
fn setup_runs_first_in_a_new_folder_that_is_removed_afterwards() {
    let profile = r#"settings.data = { description = "", type = "folder", default = "" }
        [[processes]]
        tier = "web"
        once = true
        program = "sh"
        arguments = ["-c", "sleep 0.1; ls -A $0; echo seeded > $0/file", "{{data}}"]
        [[processes]]
        tier = "web"
        program = "sh"
        arguments = ["-c", "cat $0/file; realpath $0; exit 1", "{{data}}"]"#;
    let fixture = Fixture::new();
    fs::create_dir(fixture.path("disk")).unwrap();
    let (theirs, given) = (fixture.write("disk/file", "theirs"), format!("data={}", fixture.path("disk").display()));
    let failure = fixture.start(&fixture.resolve(profile, &given).unwrap()).err().unwrap();
    assert_contains(&failure.output, &format!("seeded\n{}/corewise-", fixture.path("disk").display()));
    assert_eq!(fs::read_dir(fixture.path("disk")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");

    let failing = fixture.resolve(&profile.replace("sleep 0.1", "echo no room; exit 7"), "").unwrap();
    let failure = fixture.start(&failing).err().unwrap();
    assert_eq!((failure.message.as_str(), failure.output.as_str()), ("sh exited with status 7", "no room"));
    assert_contains(&fixture.resolve(profile, "data=/no/such").unwrap_err().0, "a folder that exists");
}
