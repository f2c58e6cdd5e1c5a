//! Eight floats in a register, for kernels that keep their sums there.

use std::array;

use bytemuck::{Pod, Zeroable};

/// Kernels are written once over this, and run through [`on_best_lanes`].
pub(crate) trait Lanes: Pod {
    fn splat(value: f32) -> Self;

    /// `self * factor + sum`.
    fn mul_add(self, factor: Self, sum: Self) -> Self;

    /// The sum of each one's lanes, and two zeros.
    fn sums(six: [Self; 6]) -> [f32; 8];

    /// The sum of each one's lanes.
    fn four_sums(four: [Self; 4]) -> [f32; 4];

    /// A bit for each lane that is not zero.
    fn nonzeros(self) -> u8;

    /// The first eight of `values`.
    #[inline(always)]
    fn load(values: &[f32]) -> Self {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..8]))
    }

    #[inline(always)]
    fn store(self, values: &mut [f32]) {
        values[..8].copy_from_slice(&bytemuck::cast::<Self, [f32; 8]>(self));
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Portable([f32; 8]);

impl Lanes for Portable {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; 8])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, sum: Self) -> Self {
        Self(array::from_fn(|lane| self.0[lane] * factor.0[lane] + sum.0[lane]))
    }

    #[inline(always)]
    fn sums(six: [Self; 6]) -> [f32; 8] {
        array::from_fn(|index| six.get(index).map_or(0.0, |lanes| lanes.0.iter().sum()))
    }

    #[inline(always)]
    fn four_sums(four: [Self; 4]) -> [f32; 4] {
        four.map(|lanes| lanes.0.iter().sum())
    }

    #[inline(always)]
    fn nonzeros(self) -> u8 {
        (0..8).map(|lane| u8::from(self.0[lane] != 0.0) << lane).sum()
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::x86_64::*;

    use super::{Lanes, Pod, Zeroable};

    /// Only [`on_best_lanes`](super::on_best_lanes) may name it, once it has found AVX2 and FMA.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct Avx2(__m256);

    impl Lanes for Avx2 {
        #[inline(always)]
        fn splat(value: f32) -> Self {
            // SAFETY: this type is used only where the CPU has the instructions.
            Self(unsafe { _mm256_set1_ps(value) })
        }

        #[inline(always)]
        fn mul_add(self, factor: Self, sum: Self) -> Self {
            // SAFETY: likewise.
            Self(unsafe { _mm256_fmadd_ps(self.0, factor.0, sum.0) })
        }

        #[inline(always)]
        fn sums([a, b, c, d, e, f]: [Self; 6]) -> [f32; 8] {
            // SAFETY: likewise.
            bytemuck::cast(unsafe {
                let first = _mm256_hadd_ps(_mm256_hadd_ps(a.0, b.0), _mm256_hadd_ps(c.0, d.0));
                let last = _mm256_hadd_ps(_mm256_hadd_ps(e.0, f.0), _mm256_setzero_ps());
                _mm256_add_ps(
                    _mm256_permute2f128_ps::<0x20>(first, last),
                    _mm256_permute2f128_ps::<0x31>(first, last),
                )
            })
        }

        #[inline(always)]
        fn four_sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
            // SAFETY: likewise.
            bytemuck::cast(unsafe {
                let halves = _mm256_hadd_ps(_mm256_hadd_ps(a.0, b.0), _mm256_hadd_ps(c.0, d.0));
                _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))
            })
        }

        #[inline(always)]
        fn nonzeros(self) -> u8 {
            // SAFETY: likewise.
            unsafe {
                _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, _mm256_setzero_ps())) as u8
            }
        }
    }
}

/// Evaluates `$work` with `$lanes` as the best [`Lanes`] for this CPU, in a function compiled for them.
/// That holds only for code inlined into it.
macro_rules! on_best_lanes {
    ($lanes:ident => $work:expr) => {
        'chosen: {
            #[cfg(target_arch = "x86_64")]
            if $crate::cpu::simd::level() > $crate::cpu::simd::Level::Portable {
                type $lanes = $crate::cpu::lanes::x86::Avx2;
                // SAFETY: `level` found the instructions.
                break 'chosen unsafe {
                    $crate::cpu::simd::with_avx2(
                        #[inline(always)]
                        || $work,
                    )
                };
            }
            type $lanes = $crate::cpu::lanes::Portable;
            $work
        }
    };
}
pub(crate) use on_best_lanes;
