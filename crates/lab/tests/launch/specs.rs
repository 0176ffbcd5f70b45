//! The text of a launcher.

use corewise_lab::launch::Launcher;

#[test]
fn a_spec_prints_as_it_was_written() {
    for spec in [
        "ssh://load1",
        "ssh://me@example.org@load1.example.org:2222/",
        "ssh://[fe80::1%eth0]",
        "ssh://root@[::1]:22",
        "slurm:",
        "slurm:-n 4  --constraint='a&b'",
        "k8s:default/load-0",
        "k8s:lab/app.kubernetes.io/name=corewise,role in (load)",
        "exec:docker exec -i 'load 1'",
    ] {
        assert_eq!(spec.parse::<Launcher>().unwrap().to_string(), spec);
    }
}

#[test]
fn a_bad_spec_is_refused_with_its_cause() {
    for (spec, cause) in [
        ("", "write ssh://HOST"),
        ("load1", "write ssh://HOST"),
        ("shh://load1", "did you mean 'ssh'?"),
        ("ssh:load1", "write ssh://"),
        ("ssh://", "is not a host"),
        ("ssh://-oProxyCommand=x", "is not a host"),
        ("ssh://-v", "is not a host"),
        ("ssh://a b", "is not a host"),
        ("ssh://load1/folder", "is not a host"),
        ("ssh://::1", "in brackets"),
        ("ssh://-v@load1", "a user's name"),
        ("ssh://me:secret@load1", "password"),
        ("ssh://load1:0", "not a port"),
        ("ssh://load1:65536", "not a port"),
        ("slurm:4", "--ntasks=4"),
        ("slurm:-n2 --output=log", "cannot take '--output'"),
        ("slurm:-n2 : -n3", "cannot take ':'"),
        ("k8s:load-0", "k8s:NAMESPACE/POD"),
        ("k8s:default/", "k8s:NAMESPACE/POD"),
        ("k8s:default/--all", "k8s:NAMESPACE/POD"),
        ("k8s:app.kubernetes.io/name=load", "k8s:NAMESPACE/POD"),
        ("exec: ", "needs a command"),
        ("exec:env 'A=1", "quote"),
    ] {
        let rejected = spec.parse::<Launcher>().unwrap_err().0;
        assert!(rejected.contains(cause), "{spec}: {rejected}");
    }
}
