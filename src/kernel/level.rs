//! Which vector instructions this processor has.

/// A set of vector instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level(pub(super) Instructions);

#[derive(Clone, Copy, Debug)]
pub(super) enum Instructions {
    /// SSE2 on x86-64, and NEON on aarch64.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Level {
    /// From the narrowest to the widest.
    pub fn available() -> impl Iterator<Item = Self> {
        let levels = [
            (Instructions::Baseline, true),
            #[cfg(target_arch = "x86_64")]
            (
                Instructions::Avx2,
                is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c"),
            ),
            #[cfg(target_arch = "x86_64")]
            (
                Instructions::Avx512,
                is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl"),
            ),
        ];
        levels.into_iter().filter_map(|(level, present)| present.then_some(Self(level)))
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self(Instructions::Baseline))
    }
}

/// The vector instructions that reductions use on this processor.
pub fn vector_level() -> &'static str {
    match Level::best().0 {
        Instructions::Baseline if cfg!(target_arch = "aarch64") => "NEON",
        Instructions::Baseline => "baseline",
        #[cfg(target_arch = "x86_64")]
        Instructions::Avx2 => "AVX2",
        #[cfg(target_arch = "x86_64")]
        Instructions::Avx512 => "AVX-512",
    }
}
