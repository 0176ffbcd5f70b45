//! The output of remote hosts and their schedulers. Values parsed from it become words of a command.

use corewise_lab::launch::replies::{Installing, Task, running_pod};

fn assert_single_word(text: &str) {
    assert!(!text.is_empty() && !text.contains(char::is_whitespace), "{text:?}");
}

pub fn install(input: &[u8]) -> Option<()> {
    let line = String::from_utf8_lossy(input);
    let Installing::Ready(path) = Installing::read(&line) else { return None };
    assert!(line == format!("corewise-ready {path}") && !path.ends_with('\r'));
    Some(())
}

pub fn task(input: &[u8]) -> Option<()> {
    let Task { job, node, number, cpus, .. } = Task::read(&String::from_utf8_lossy(input))?;
    [job, node, number, cpus].iter().for_each(|word| assert_single_word(word));
    Some(())
}

pub fn pod(input: &[u8]) -> Option<()> {
    running_pod(&String::from_utf8_lossy(input)).ok()?.map(assert_single_word)
}
