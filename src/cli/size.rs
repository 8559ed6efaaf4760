//! Sizes and times, as people type and read them.

use std::str::FromStr;

/// One size, or the ends of a range and the doublings between them.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(Vec<usize>);

impl Sizes {
    /// Ascending, and each once.
    pub fn all(lists: &[Self]) -> Vec<usize> {
        let sizes: std::collections::BTreeSet<_> = lists.iter().flat_map(|list| &list.0).collect();
        sizes.into_iter().copied().collect()
    }
}

impl FromStr for Sizes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let (first, last) = (parse(first)?, parse(last.trim_start_matches('='))?);
        if first > last {
            return Err("a range must go from the smaller size to the larger");
        }
        let doublings =
            std::iter::successors(Some(first), |size| size.checked_mul(2).map(|next| next.max(1)));
        Ok(Self(doublings.take_while(|&size| size < last).chain([last]).collect()))
    }
}

/// A number, with K, M, G or T for powers of 1024.
pub fn parse(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit
        .trim()
        .strip_suffix("ib")
        .or(unit.trim().strip_suffix(['b', 'i']))
        .unwrap_or(unit.trim());
    let power = ["", "k", "m", "g", "t"].iter().position(|name| *name == unit);
    let size = power
        .zip(number.parse::<f64>().ok())
        .map(|(power, number)| number * 1024_f64.powi(power as i32));
    let size =
        size.filter(|size| *size < 2_f64.powi(53) && (size.fract() == 0.0 || power > Some(0)));
    size.map(|size| size as usize)
        .ok_or("expected a size such as 8, 4K or 1.5MiB, or a range such as 8..64M")
}

pub fn bytes(bytes: f64) -> String {
    let power = (bytes.max(1.0).log2() / 10.0).min(4.0) as usize;
    let number = figure(bytes / 1024_f64.powi(power as i32));
    let number = if number.contains('.') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        &number
    };
    format!("{number} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power])
}

/// With three significant digits, or all of the whole ones.
pub fn figure(number: f64) -> String {
    let decimals = if number == 0.0 { 0.0 } else { 2.0 - number.log10().floor() };
    format!("{number:.0$}", decimals.clamp(0.0, 4.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let cases: [(&str, &[usize]); 8] = [
            ("0", &[0]),
            ("4k", &[4096]),
            (" 4 KiB", &[4096]),
            ("1.5MB", &[3 << 19]),
            ("1_000", &[1000]),
            ("8..64", &[8, 16, 32, 64]),
            ("3K..=10k", &[3072, 6144, 10240]),
            ("0..2", &[0, 1, 2]),
        ];
        for (text, sizes) in cases {
            assert_eq!(text.parse(), Ok(Sizes(sizes.into())), "{text}");
        }
        for text in ["", "K", "-1", "1.5", "4X", "99999999999999G", "8..", "64..8", "1e3"] {
            assert!(text.parse::<Sizes>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_written_shortly() {
        assert_eq!(
            [0.0, 100.0, 1536.0, 1048576.0].map(bytes),
            ["0 B", "100 B", "1.5 KiB", "1 MiB"]
        );
    }
}
