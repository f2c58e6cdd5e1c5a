//! Dates and times, as seconds since 1970 in UTC. One without a zone is taken to be in UTC.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use serde::{Deserialize, Serialize};

const CLEAR: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%A, %B %d, %Y",
];
/// Those that do not start with a whole date, or put nothing in their time: Twitter's, C's and ISO's basic one.
const WHOLE: [&str; 3] = ["%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S"];
const CLOCKS: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// What comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum First {
    Day,
    Month,
    Year,
}

impl First {
    pub const ALL: [Self; 3] = [Self::Day, Self::Month, Self::Year];

    /// The formats that it allows, the usual one first.
    pub fn formats(self) -> &'static [&'static str] {
        match self {
            Self::Day => &["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%B-%y"],
            Self::Month => &["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"],
            Self::Year => &["%y/%m/%d"],
        }
    }
}

/// The formats of dates that can be read only one way, and of those in which `first` comes first.
pub fn formats(first: Option<First>) -> impl Iterator<Item = &'static str> {
    days(first).chain(WHOLE)
}

fn days(first: Option<First>) -> impl Iterator<Item = &'static str> {
    CLEAR.iter().chain(first.map_or(&[][..], First::formats)).copied()
}

fn seconds(time: NaiveDateTime) -> f64 {
    time.and_utc().timestamp_micros() as f64 / 1e6
}

/// `text` as a date in `format`, which a time of day and a zone may follow.
fn in_format(text: &str, format: &str) -> Option<f64> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, format)
        .ok()
        .filter(|(date, _)| (1000..=9999).contains(&date.year()))?;
    if rest.is_empty() {
        return Some(seconds(date.into()));
    }
    let rest = rest.strip_prefix(['T', ' ', ','])?.trim_start();
    let (clock, zone) =
        CLOCKS.iter().find_map(|clock| NaiveTime::parse_and_remainder(rest, clock).ok())?;
    let east = match zone.trim() {
        "" | "Z" | "UTC" | "GMT" => 0,
        hours if hours.len() == 3 => {
            format!("{hours}:00").parse::<FixedOffset>().ok()?.local_minus_utc()
        }
        offset => offset.parse::<FixedOffset>().ok()?.local_minus_utc(),
    };
    Some(seconds(date.and_time(clock)) - f64::from(east))
}

/// `text` as a date and a time, all of which `format` describes.
fn whole(text: &str, format: &str) -> Option<f64> {
    let zoned = DateTime::parse_from_str(text, format).map(|time| time.naive_utc());
    zoned.or_else(|_| NaiveDateTime::parse_from_str(text, format)).ok().map(seconds)
}

/// `text` in the user's `format`, which is one of `strftime`.
pub fn stated(text: &str, format: &str) -> Option<f64> {
    let month = || in_format(&format!("1 {text}"), &format!("%d {format}"));
    whole(text, format).or_else(|| in_format(text, format)).or_else(month)
}

/// `text`, if it is a date that can be read only one way, or one in which `first` comes first.
pub fn parse(text: &str, first: Option<First>) -> Option<f64> {
    let digits = || text.bytes().filter(u8::is_ascii_digit).count();
    if !(6..48).contains(&text.len()) || digits() < 3 {
        return None;
    }
    let of_mail = || DateTime::parse_from_rfc2822(text).ok().map(|time| seconds(time.naive_utc()));
    let other = || WHOLE.iter().find_map(|format| whole(text, format));
    days(first).find_map(|format| in_format(text, format)).or_else(of_mail).or_else(other)
}

/// Whether `text` is a date in any reading.
pub fn is_date(text: &str) -> bool {
    First::ALL.into_iter().any(|first| parse(text, Some(first)).is_some())
}

/// Whether the date `text` names its zone.
pub fn has_zone(text: &str) -> bool {
    let after_hours = text.split_once(':').map_or("", |(_, rest)| rest);
    after_hours.contains(['+', '-', 'Z'])
        || after_hours.contains("UT")
        || after_hours.contains("GMT")
}

/// The time as ISO 8601 writes it, without a midnight.
pub fn to_text(seconds: f64) -> String {
    match DateTime::from_timestamp_micros((seconds * 1e6).round() as i64) {
        Some(time) if time.time() == NaiveTime::MIN => time.date_naive().to_string(),
        Some(time) => time.naive_utc().to_string(),
        None => seconds.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_the_same_in_every_spelling() {
        for text in [
            "2024-02-09 13:30:00",
            "2024-02-09T14:30:00.000+01:00",
            "2024/2/9 13:30",
            "09.02.2024 15:30+02",
            "Feb 9, 2024 1:30 PM",
            "9 February 2024, 13:30 UTC",
            "Fri, 9 Feb 2024 08:30:00 -0500",
            "Fri Feb 09 14:30:00 +0100 2024",
            "Fri Feb  9 13:30:00 2024",
            "20240209T133000",
        ] {
            assert_eq!(parse(text, None), Some(1_707_485_400.0), "{text}");
        }
        assert_eq!(stated("20240209 1330", "%Y%m%d %H%M"), Some(1_707_485_400.0));
        let readings = First::ALL.map(|first| parse("01/02/03", Some(first)).map(to_text).unwrap());
        assert_eq!(readings, ["2003-02-01", "2003-01-02", "2001-02-03"]);
        assert!(
            ["10.1.2", "192.168.1.1", "2024-02-30", "555-12-3456", "2024-02-09x"]
                .iter()
                .all(|text| !is_date(text))
        );
    }
}
