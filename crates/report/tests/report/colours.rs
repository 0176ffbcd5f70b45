//! The page's colours as readers with each kind of colour blindness see them.

type Colour = [f64; 3];

/// Matrices on linear RGB for normal vision, protanopia, deuteranopia and tritanopia (Machado, Oliveira and Fernandes,
/// 2009).
const COLOUR_VISIONS: [[Colour; 3]; 4] = [
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
];
/// From linear RGB to CIE XYZ, scaled so that white is 1 in each.
const TO_XYZ: [Colour; 3] = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]];

fn times(matrix: [Colour; 3], colour: Colour) -> Colour {
    matrix.map(|row| row.iter().zip(colour).map(|(weight, part)| weight * part).sum::<f64>().clamp(0.0, 1.0))
}

/// A colour in CIELAB, as a reader with this kind of vision sees it.
fn seen(hex: &str, vision: [Colour; 3]) -> Colour {
    let parts = [0, 2, 4].map(|at| f64::from(u8::from_str_radix(&hex[at..at + 2], 16).unwrap()) / 255.0);
    let linear = parts.map(|part| if part > 0.04045 { ((part + 0.055) / 1.055).powf(2.4) } else { part / 12.92 });
    let [x, y, z] = times(TO_XYZ, times(vision, linear))
        .map(|it| if it > 0.008856 { it.cbrt() } else { 7.787 * it + 16.0 / 116.0 });
    [116.0 * y - 16.0, 500.0 * (x - y), 200.0 * (y - z)]
}

fn least_difference(colours: &[&str]) -> f64 {
    let pairs = colours.iter().enumerate().flat_map(|(at, one)| colours[..at].iter().map(move |other| (one, other)));
    let difference = |one: Colour, other: Colour| (0..3).fold(0.0f64, |sum, at| sum.hypot(one[at] - other[at]));
    let all =
        pairs.flat_map(|(one, other)| COLOUR_VISIONS.map(|vision| difference(seen(one, vision), seen(other, vision))));
    all.fold(f64::INFINITY, f64::min)
}

#[test]
fn no_two_colours_of_a_chart_look_alike_in_light_or_dark() {
    let sheet = include_str!("../../templates/style.css");
    for theme in [1, 2] {
        let colour = |name| &sheet.split(&format!("--{name}: #")).nth(theme).unwrap()[..6];
        let least = least_difference(&["blue", "red", "amber", "green", "purple", "ink"].map(colour));
        assert!(least > 28.0, "theme {theme}: {least}");
    }
    assert!(least_difference(&["c04a00", "8f6c00"]) < 10.0, "without green cones, vermilion is like dark amber");
}
