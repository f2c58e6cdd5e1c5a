//! What the 64 bits of a time mean.

use serde::{Deserialize, Serialize};

/// How times are kept in an `i64`. On every clock, a later time is a greater number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Clock {
    /// Microseconds since 1970 in UTC.
    Dates,
    /// Whole numbers, as they are.
    Whole,
    /// Any finite numbers, as [`from_real`](Self::from_real) gives them.
    Real,
    /// The data has no times. The numbers only say what may be seen from where.
    Order,
}

impl Clock {
    /// The time of what has none, and is always seen.
    pub const ALWAYS: i64 = i64::MIN;
    /// The time of what is never seen.
    pub const NEVER: i64 = i64::MAX;

    /// Turns the bits of a float into an integer that sorts as the float does, and back.
    fn turned(bits: i64) -> i64 {
        bits ^ ((bits >> 63) as u64 >> 1) as i64
    }

    /// `number` on the clock [`Real`](Self::Real), without loss.
    pub fn from_real(number: f64) -> i64 {
        // The sum turns -0 into 0.
        Self::turned((number + 0.0).to_bits() as i64)
    }

    /// The reverse of [`from_real`](Self::from_real).
    pub fn to_real(time: i64) -> f64 {
        f64::from_bits(Self::turned(time) as u64)
    }

    /// How long before `now` it was `then`, in seconds or in the numbers' own unit. It is infinite for what has no time.
    #[inline]
    pub fn age(self, now: i64, then: i64) -> f64 {
        match self {
            _ if then == Self::ALWAYS => f64::INFINITY,
            Self::Dates => now.saturating_sub(then) as f64 / 1e6,
            Self::Whole => now.saturating_sub(then) as f64,
            Self::Real => Self::to_real(now) - Self::to_real(then),
            Self::Order => f64::INFINITY,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_times_keep_their_order_and_every_bit() {
        let numbers = [f64::MIN, -1.5, -1e-300, 0.0, 1_289_241_911.728_36, 1_289_241_911.728_361];
        let times = numbers.map(Clock::from_real);
        assert!(times.is_sorted_by(|a, b| a < b) && times[0] > Clock::ALWAYS);
        assert_eq!(times.map(Clock::to_real), numbers);
        assert_eq!(Clock::from_real(-0.0), times[3]);
    }

    #[test]
    fn the_age_of_a_nanosecond_survives_a_large_time() {
        assert_eq!(Clock::Whole.age(1_700_000_000_000_000_001, 1_700_000_000_000_000_000), 1.0);
    }
}
