//! Vector sizes, as people type them.

use anyhow::{Result, ensure};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    bytes: usize,
}

impl Size {
    pub const ZERO: Self = Self { bytes: 0 };

    /// The number of `f32`s that cover it.
    pub fn elements(self) -> usize {
        self.bytes.div_ceil(size_of::<f32>())
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let (digits, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit: Option<usize> = match unit.trim() {
            "" | "b" => Some(1),
            "k" | "kb" | "ki" | "kib" => Some(1 << 10),
            "m" | "mb" | "mi" | "mib" => Some(1 << 20),
            "g" | "gb" | "gi" | "gib" => Some(1 << 30),
            _ => None,
        };
        let bytes = unit.zip(digits.parse().ok()).and_then(|(unit, count)| unit.checked_mul(count));
        bytes.map(|bytes| Self { bytes }).ok_or("expected a whole number of bytes, or of K, M or G")
    }
}

/// Each rank holds so many blocks.
pub fn check_memory(sizes: &[Size], ranks: usize, blocks: usize) -> Result<()> {
    let largest = sizes.iter().map(|size| size.bytes).max().unwrap_or(0);
    let system = rustix::system::sysinfo();
    let (needed, memory) = (
        largest as u128 * blocks as u128 * ranks as u128,
        u128::from(system.totalram) * u128::from(system.mem_unit),
    );
    ensure!(
        needed <= memory,
        "{largest} bytes on {ranks} ranks need {} MiB, and this host has {} MiB",
        needed >> 20,
        memory >> 20,
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [("0", 0), ("8", 8), ("4k", 4096), (" 4 KiB", 4096), ("1M", 1 << 20)] {
            assert_eq!(text.parse(), Ok(Size { bytes }));
        }
        for text in ["", "K", "-1", "1.5M", "4X", "99999999999999G"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
