//! What the text of one cell can mean.

use std::borrow::Cow;

/// Whether `cell` is one of the ways in which programs write a missing value.
#[inline]
pub(crate) fn is_blank(cell: &str) -> bool {
    const BLANKS: [&str; 7] = ["na", "nan", "n/a", "#n/a", "null", "<na>", "\\n"];
    match cell.as_bytes() {
        [] => true,
        [b'0'..=b'9' | b'-', ..] => false,
        _ => BLANKS.iter().any(|blank| cell.eq_ignore_ascii_case(blank)),
    }
}

/// The number in `cell`, which may be infinite; NaN for a blank. True is 1 and false 0.
#[inline]
pub(crate) fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
    if let Some(whole) = whole_number(cell) {
        return Some(whole as f64);
    }
    cell.parse().ok().or_else(|| {
        let is = |word: &str| cell.eq_ignore_ascii_case(word);
        match () {
            () if is_blank(cell) || is("none") => Some(f64::NAN),
            () if is("true") || is("false") => Some(is("true").into()),
            () if decimal_comma && cell.contains(',') => cell.replace(',', ".").parse().ok(),
            () => None,
        }
    })
}

/// The value of `cell`, if it is the one usual way to write a whole number below 10^18.
#[inline(always)]
pub(crate) fn whole_number(cell: &str) -> Option<u64> {
    let digits = cell.as_bytes();
    if digits.len().wrapping_sub(1) >= 18 || (digits[0] == b'0' && digits.len() > 1) {
        return None;
    }
    // Four to eight digits are read as two overlapping words, so their number costs no branch.
    if let (Some(head), Some(tail), ..=8) =
        (digits.first_chunk(), digits.last_chunk(), digits.len())
    {
        let [head, tail] =
            [head, tail].map(|four| u64::from(u32::from_le_bytes(*four) ^ 0x3030_3030));
        let word = head << (64 - 8 * digits.len()) | tail << 32;
        let pairs =
            (word.wrapping_mul(10) + (word >> 8 & 0xff_00ff_00ff_00ff)) & 0xff_00ff_00ff_00ff;
        let fours = (pairs * 100 + (pairs >> 16)) & 0xffff_0000_ffff;
        let strays = (word | word.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
        return (strays == 0).then_some((fours & 0xffff) * 10_000 + (fours >> 32));
    }
    digits.iter().try_fold(0, |sum, digit| {
        digit.is_ascii_digit().then(|| 10 * sum + u64::from(digit - b'0'))
    })
}

/// Whether `cell` looks like a number in a form that cannot be read safely, such as `1,200` or `5%`.
pub(crate) fn is_formatted_number(cell: &str) -> bool {
    let is_mark = |c: char| ",%$€£'\u{a0}\u{202f}\u{2212}".contains(c);
    cell.contains(is_mark)
        && cell.contains(|c: char| c.is_ascii_digit())
        && cell.chars().all(|c| c.is_ascii_digit() || ". -+()".contains(c) || is_mark(c))
}

/// What is between the brackets of a list, as JSON, Python, NumPy and PostgreSQL write one.
pub(crate) fn bracketed(cell: &str) -> Option<&str> {
    matches!(cell.as_bytes(), [b'[', .., b']'] | [b'{', .., b'}']).then(|| &cell[1..cell.len() - 1])
}

/// Whether `cell` holds a list.
pub(crate) fn is_list(cell: &str) -> bool {
    bracketed(cell).is_some() || cell.contains(['|', ';'])
}

/// The items of a list: `[1, 2]`, `['a' 'b']`, `a|b`, `a;b` or `a,b`; or numbers between spaces.
pub(crate) fn items(cell: &str) -> Vec<Cow<'_, str>> {
    let inside = bracketed(cell);
    let mut rest = inside.unwrap_or(if is_blank(cell) { "" } else { cell });
    let is_numeric = || rest.split_whitespace().all(|item| item.parse::<f64>().is_ok());
    let marks: &[char] = match inside {
        None if rest.contains(['|', ';']) => &['|', ';'],
        _ if rest.contains(',') => &[','],
        None if !is_numeric() => &[],
        _ => &[' ', '\n'],
    };
    let mut items = Vec::new();
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || marks.contains(&c));
        let Some(first) = rest.chars().next() else { return items };
        if inside.is_none() || !matches!(first, '"' | '\'') {
            let (item, after) = rest.split_at(rest.find(marks).unwrap_or(rest.len()));
            items.push(item.trim_end().into());
            rest = after;
            continue;
        }
        let (mut item, mut chars) = (String::new(), rest[1..].chars());
        while let Some(c) = chars.next().filter(|&c| c != first) {
            item.extend(if c == '\\' { chars.next() } else { Some(c) });
        }
        items.push(item.into());
        rest = chars.as_str();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn lists_are_read_as_each_program_writes_them() {
        for cell in ["[\"a b\", \"c\"]", "['a b' 'c']", "{a b,c}", "a b|c", "a b; c;", "a b, c"] {
            assert_eq!(items(cell), ["a b", "c"], "{cell}");
        }
        assert_eq!(items("[ 1.  -2.5\n 3 ]"), ["1.", "-2.5", "3"]);
        assert_eq!((items("a b").len(), items("[]").len(), items("NA").len()), (1, 0, 0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, cases: 4000, ..Default::default() })]

        #[test]
        fn a_whole_number_is_one_that_prints_as_its_text(cell in "[0-9]{0,10}[/:é .0-9]?[0-9]{0,9}") {
            let expected = cell.parse::<u64>().ok().filter(|n| n.to_string() == cell && cell.len() < 19);
            prop_assert_eq!(whole_number(&cell), expected);
        }

        #[test]
        fn items_are_never_longer_than_their_cell(cell in "[\\[\\]'\"\\\\,;| aé1\n]{0,12}") {
            prop_assert!(items(&cell).concat().len() <= cell.len());
        }
    }
}
