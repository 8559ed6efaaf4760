//! A C caller's arrays of numbers.

use crate::memory::Memory;
use crate::status::{Problem, natural};
use raben::Counts;

/// The latest counts and displacements of one side. Programs repeat them, so this spares allocations.
#[derive(Default)]
pub struct Listing {
    numbers: [Vec<i64>; 2],
    /// With the elements that their buffer needs.
    counts: Option<(Counts, usize)>,
}

impl Listing {
    /// Null `starts` stand for blocks that follow each other.
    #[inline(always)]
    pub unsafe fn counts(
        &mut self,
        [each, starts]: [*const i64; 2],
        len: usize,
    ) -> Result<(Counts, usize), Problem> {
        let each = unsafe { array(each, len, "count") }?;
        let starts =
            if starts.is_null() { &[] } else { unsafe { array(starts, len, "displacement") }? };
        // `==` would call `memcmp`.
        let is_same = |known: &[i64], given: &[i64]| {
            known.len() == given.len() && known.iter().zip(given).all(|(a, b)| a == b)
        };
        match &self.counts {
            Some(known) if is_same(&self.numbers[0], each) && is_same(&self.numbers[1], starts) => {
                Ok(known.clone())
            }
            _ => self.replace(each, starts),
        }
    }

    #[cold]
    fn replace(&mut self, each: &[i64], starts: &[i64]) -> Result<(Counts, usize), Problem> {
        let counts = match (naturals(each, "count")?, naturals(starts, "displacement")?) {
            (each, starts) if starts.is_empty() => Counts::new(&each),
            (each, starts) => Counts::with_displacements(&each, &starts),
        };
        let end = counts.blocks().iter().map(|block| block.end).max().unwrap_or(0);
        self.numbers = [each, starts].map(Vec::from);
        Ok(self.counts.insert((counts, end)).clone())
    }
}

#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T], Problem> {
    Memory::new(start.cast(), len, name)?;
    Ok(if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } })
}

pub fn naturals(numbers: &[impl Into<i64> + Copy], name: &str) -> Result<Vec<usize>, Problem> {
    numbers.iter().map(|&number| natural(number, name)).collect()
}
