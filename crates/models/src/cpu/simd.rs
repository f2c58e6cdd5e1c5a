//! The choice of vector instructions, made at run time.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

#[inline]
pub(super) fn level() -> Level {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        return if is_x86_feature_detected!("avx512f") { Level::Avx512 } else { Level::Avx2 };
    }
    Level::Portable
}

/// The vector instructions that the CPU kernels use on this machine.
pub fn instruction_set() -> &'static str {
    ["portable", "AVX2", "AVX-512"][level() as usize]
}

/// Whether this CPU multiplies bfloat16 in hardware. Without that it is far slower than f32.
pub fn supports_bf16() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Runs `work` compiled for this CPU's best instructions. That holds only for code inlined into
/// it, so the closure and what it calls are marked `#[inline(always)]`.
#[inline(always)]
pub(super) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,fma")]
        fn avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx512f")]
        fn avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        match level() {
            // SAFETY: `level` found these instructions.
            Level::Avx512 => return unsafe { avx512(work) },
            // SAFETY: likewise.
            Level::Avx2 => return unsafe { avx2(work) },
            Level::Portable => {}
        }
    }
    work()
}

/// `sum += factor * x`.
#[inline(always)]
pub(super) fn add_scaled(sum: &mut [f32], factor: f32, x: &[f32]) {
    for (sum, x) in sum.iter_mut().zip(x) {
        *sum += factor * x;
    }
}

/// The sum of `a * b`, in lanes whose order is the same on every CPU.
#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    let mut halves: [f32; 4] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
    let mut rest = 0.0;
    if let (Some(a), Some(b)) = (a_rest.first_chunk::<4>(), b_rest.first_chunk::<4>()) {
        halves = std::array::from_fn(|lane| halves[lane] + a[lane] * b[lane]);
    }
    for (a, b) in a_rest.as_chunks::<4>().1.iter().zip(b_rest.as_chunks::<4>().1) {
        rest += a * b;
    }
    (halves[0] + halves[2]) + (halves[1] + halves[3]) + rest
}
