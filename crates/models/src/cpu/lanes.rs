//! Floats in a register, for kernels that keep their sums there.

use std::array;

use bytemuck::{Pod, Zeroable};

/// Kernels are written once over this, and run through [`on_lanes`].
pub(crate) trait Lanes: Pod {
    const COUNT: usize = size_of::<Self>() / size_of::<f32>();

    fn splat(value: f32) -> Self;

    /// `self * factor + sum`.
    fn mul_add(self, factor: Self, sum: Self) -> Self;

    /// The sum of each one's lanes, and two zeros.
    fn sums(six: [Self; 6]) -> [f32; 8];

    /// The sum of each one's lanes.
    fn four_sums(four: [Self; 4]) -> [f32; 4];

    /// A bit for each lane that is not zero.
    fn nonzeros(self) -> u16;

    /// The first of `values`, which are the bits of bfloat16s.
    fn widen(values: &[u16]) -> Self;

    /// The first of `values`.
    #[inline(always)]
    fn load(values: &[f32]) -> Self {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..Self::COUNT]))
    }

    #[inline(always)]
    fn store(self, values: &mut [f32]) {
        values[..Self::COUNT].copy_from_slice(bytemuck::cast_slice(&[self]));
    }

    /// Ones in the last `count` lanes, and zeros before.
    #[inline(always)]
    fn last(count: usize) -> Self {
        Self::load(&[[0.0; 16], [1.0; 16]].as_flattened()[16 + count - Self::COUNT..])
    }
}

/// What a table holds: `f32`, or the bits of a bfloat16.
pub(crate) trait Stored: Pod + Sync {
    fn load<L: Lanes>(values: &[Self]) -> L;

    fn get(self) -> f32;
}

impl Stored for f32 {
    #[inline(always)]
    fn load<L: Lanes>(values: &[Self]) -> L {
        L::load(values)
    }

    #[inline(always)]
    fn get(self) -> f32 {
        self
    }
}

impl Stored for u16 {
    #[inline(always)]
    fn load<L: Lanes>(values: &[Self]) -> L {
        L::widen(values)
    }

    #[inline(always)]
    fn get(self) -> f32 {
        f32::from_bits(u32::from(self) << 16)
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
    fn nonzeros(self) -> u16 {
        (0..8).map(|lane| u16::from(self.0[lane] != 0.0) << lane).sum()
    }

    #[inline(always)]
    fn widen(values: &[u16]) -> Self {
        Self(array::from_fn(|lane| values[lane].get()))
    }
}

/// Only [`on_lanes`] may name these types, once it has found their instructions.
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::{cast, cast_slice, pod_read_unaligned};

    use super::{Lanes, Pod, Zeroable};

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
            cast(unsafe {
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
            cast(unsafe {
                let halves = _mm256_hadd_ps(_mm256_hadd_ps(a.0, b.0), _mm256_hadd_ps(c.0, d.0));
                _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves))
            })
        }

        #[inline(always)]
        fn nonzeros(self) -> u16 {
            // SAFETY: likewise.
            unsafe {
                _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, _mm256_setzero_ps())) as u16
            }
        }

        #[inline(always)]
        fn widen(values: &[u16]) -> Self {
            let bits = pod_read_unaligned(cast_slice(&values[..8]));
            // SAFETY: likewise.
            cast(unsafe { _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits)) })
        }
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct Avx512(__m512);

    impl Avx512 {
        /// The sum of its halves.
        #[inline(always)]
        fn fold(self) -> Avx2 {
            let [low, high] = cast::<_, [__m256; 2]>(self);
            // SAFETY: this type is used only where the CPU has the instructions, and so those of AVX2.
            Avx2(unsafe { _mm256_add_ps(low, high) })
        }
    }

    impl Lanes for Avx512 {
        #[inline(always)]
        fn splat(value: f32) -> Self {
            // SAFETY: this type is used only where the CPU has the instructions.
            Self(unsafe { _mm512_set1_ps(value) })
        }

        #[inline(always)]
        fn mul_add(self, factor: Self, sum: Self) -> Self {
            // SAFETY: likewise.
            Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, sum.0) })
        }

        #[inline(always)]
        fn sums([a, b, c, d, e, f]: [Self; 6]) -> [f32; 8] {
            Avx2::sums([a.fold(), b.fold(), c.fold(), d.fold(), e.fold(), f.fold()])
        }

        #[inline(always)]
        fn four_sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
            Avx2::four_sums([a.fold(), b.fold(), c.fold(), d.fold()])
        }

        #[inline(always)]
        fn nonzeros(self) -> u16 {
            // SAFETY: likewise.
            unsafe { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self.0, _mm512_setzero_ps()) }
        }

        #[inline(always)]
        fn widen(values: &[u16]) -> Self {
            let bits = pod_read_unaligned(cast_slice(&values[..16]));
            // SAFETY: likewise.
            cast(unsafe { _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits)) })
        }
    }
}

/// The lanes that [`on_lanes`] takes for rows of so many `columns`.
#[inline]
pub(crate) fn lanes_for(columns: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    if columns >= 16 && super::simd::level() == super::simd::Level::Avx512 {
        return 16;
    }
    8
}

/// Evaluates `$work` with `$lanes` as the widest [`Lanes`] of this CPU that rows of `$columns` fill, or without
/// those as eight. It runs in a function compiled for them, which holds only for code inlined into it.
macro_rules! on_lanes {
    ($lanes:ident for $columns:expr => $work:expr) => {
        'widest: {
            #[cfg(target_arch = "x86_64")]
            if $crate::cpu::lanes::lanes_for($columns) == 16 {
                type $lanes = $crate::cpu::lanes::x86::Avx512;
                // SAFETY: `lanes_for` found the instructions.
                break 'widest unsafe {
                    $crate::cpu::simd::with_avx512(
                        #[inline(always)]
                        || $work,
                    )
                };
            }
            on_lanes!($lanes => $work)
        }
    };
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
pub(crate) use on_lanes;
