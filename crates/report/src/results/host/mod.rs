//! The results of `host` and `--dry-run`.

mod dry_run;
mod memory;
mod settings;
mod show;

use textwrap::core::display_width;

/// The rows as left-aligned lines. A column that is empty below its heading is left out.
fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let cells = |column: usize| rows.iter().map(move |row| row.get(column).map_or(0, |cell| display_width(cell)));
    let width =
        |column| if cells(column).skip(1).all(|width| width == 0) { 0 } else { cells(column).fold(0, usize::max) };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let kept = row.iter().zip(&widths).filter(|(_, width)| **width > 0);
        let padded: String =
            kept.map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - display_width(cell))).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Sorted numbers as the kernel lists them, but with `0,2,..,50` for a long run in even steps.
fn short_cpu_list(numbers: &[usize]) -> String {
    let (mut parts, mut rest) = (Vec::new(), numbers);
    while let Some(&first) = rest.first() {
        let step = rest.get(1).map_or(0, |second| second - first);
        let run = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        let (part, used) = match (step, run) {
            (1, _) => (format!("{first}-{}", rest[run - 1]), run),
            (_, 6..) => (format!("{first},{},..,{}", rest[1], rest[run - 1]), run),
            _ => (first.to_string(), 1),
        };
        parts.push(part);
        rest = &rest[used..];
    }
    parts.join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_cpu_list_loses_no_number() {
        assert_eq!(super::short_cpu_list(&[0, 1, 2, 4, 6, 8, 10, 12, 14, 15, 20, 22]), "0-2,4,6,..,14,15,20,22");
        assert_eq!([super::short_cpu_list(&[]), super::short_cpu_list(&[7])], ["", "7"]);
    }
}
