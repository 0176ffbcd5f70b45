//! The flags that take one of a few names. They have parsers of their own, so clap does not know the names.

const CHOICES: [(&str, &[&str]); 6] = [
    ("arrivals", &["poisson", "uniform"]),
    ("dispatch", &["round-robin", "fixed", "fewest-pending"]),
    ("metric", &["capacity", "throughput", "cpu", "mean", "p50", "p95", "p99"]),
    ("per", &["core", "die"]),
    ("preset", &["stock", "tuned"]),
    ("protocol", &["http", "grpc", "websocket"]),
];

pub fn choices(key: &str) -> Option<&'static [&'static str]> {
    CHOICES.iter().find(|(name, _)| *name == key).map(|(_, names)| *names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::study::Study;

    #[test]
    fn the_choices_are_those_that_a_study_takes() {
        for (key, names) in CHOICES {
            let refusal = Study::parse(&format!("{key} = '?'")).unwrap_err().0;
            assert!(refusal.ends_with(&format!("use one of: {}", names.join(", "))), "{refusal}");
        }
    }
}
