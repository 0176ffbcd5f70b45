//! Profiles that build on others, repeat processes, set things up and take folders.

use super::*;

/// It prints the config of each copy, and fails so that the test gets to see that.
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

fn layered(template: &str) -> Bench {
    let bench = Bench::new();
    fs::create_dir(bench.path("base")).unwrap();
    bench.write("base/stack.toml", BASE);
    bench.write("base/a.conf", "{{double}} {% block rest %}base{% endblock %};");
    bench.write("a.conf", template);
    bench
}

#[test]
fn a_profile_takes_from_its_base_what_it_does_not_say() {
    let bench = layered("{% extends 'base/a.conf' %}{% block rest %}own {{index}}{% endblock %}");
    let output = |profile, given| bench.start(&bench.describe(profile, given).unwrap()).err().unwrap().output;
    assert_eq!(output("extends = ['base']", ""), "2 base;0 a b");
    assert_eq!(output("extends = ['base']\npresets.tuned.size = 6", ""), "12 base;1 a b");
    fs::remove_file(bench.path("scratch/a.conf")).unwrap();
    let own = "extends = ['base']\nconfigs = ['a.conf']\n[[processes]]\ntier = 'web'\ncount = '{{size}}'\nenv.B = 'c'";
    assert_eq!(output(own, "size=2"), "4 own 0;4 own 1;0 a c");
}

#[test]
fn a_mistake_in_any_layer_is_refused_with_its_place() {
    let bench = layered("{% extends 'base/a.conf' %}\n{% block rest %}{{ sizes }}{% endblock %}");
    for (profile, refusal) in [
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
        assert_holds(&bench.describe(profile, "").unwrap_err().0, refusal);
    }
}

#[test]
fn a_program_is_found_under_its_newest_version() {
    let bench = Bench::new();
    for (name, target) in [("server8.9", "false"), ("server8.10", "true"), ("server9x", "false")] {
        std::os::unix::fs::symlink(Path::new("/bin").join(target), bench.path(name)).unwrap();
    }
    let path = bench.0.path().display();
    let profile = format!("[[processes]]\ntier = 'web'\nprogram = 'server'\npackage = 'a'\nenv.PATH = '{path}'");
    assert_holds(&bench.start(&bench.describe(&profile, "").unwrap()).err().unwrap().message, "server8.10 exited");
}

#[test]
fn set_up_runs_first_in_a_new_folder_that_goes_afterwards() {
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
    let bench = Bench::new();
    fs::create_dir(bench.path("disk")).unwrap();
    let (theirs, given) = (bench.write("disk/file", "theirs"), format!("data={}", bench.path("disk").display()));
    let mishap = bench.start(&bench.describe(profile, &given).unwrap()).err().unwrap();
    assert_holds(&mishap.output, &format!("seeded\n{}/corewise-", bench.path("disk").display()));
    assert_eq!(fs::read_dir(bench.path("disk")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");

    let failing = bench.describe(&profile.replace("sleep 0.1", "echo no room; exit 7"), "").unwrap();
    let mishap = bench.start(&failing).err().unwrap();
    assert_eq!((mishap.message.as_str(), mishap.output.as_str()), ("sh exited with status 7", "no room"));
    assert_holds(&bench.describe(profile, "data=/no/such").unwrap_err().0, "a folder that exists");
}
