//! The ways in which text spells a blank, a number or a list.

use std::borrow::Cow;

/// Whether `cell` is one of the ways in which programs write a missing value.
#[inline]
pub fn is_blank(cell: &str) -> bool {
    const BLANKS: [&str; 7] = ["na", "nan", "n/a", "#n/a", "null", "<na>", "\\n"];
    match cell.as_bytes() {
        [] => true,
        [b'0'..=b'9' | b'-', ..] => false,
        _ => BLANKS.iter().any(|blank| cell.eq_ignore_ascii_case(blank)),
    }
}

/// Whether `line` is a remark. `#rust` may be an id, so a space or another mark must follow.
#[inline(always)]
pub fn is_comment(line: &[u8]) -> bool {
    matches!(line, [b'#' | b'%'] | [b'#' | b'%', b' ' | b'\r' | b'\n' | b'#' | b'%', ..])
}

/// The number in `cell`, which may be infinite; NaN for a blank. True is 1 and false 0.
#[inline]
pub fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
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
pub fn whole_number(cell: &str) -> Option<u64> {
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

/// Whether `cell` looks like a number with a unit or with groups of digits, such as `1,200` or `5%`.
pub fn is_formatted_number(cell: &str) -> bool {
    let is_mark = |c: char| UNITS.contains(&c) || ",'\u{a0}\u{202f}\u{2212}".contains(c);
    cell.contains(is_mark)
        && cell.contains(|c: char| c.is_ascii_digit())
        && cell.chars().all(|c| c.is_ascii_digit() || ". -+()".contains(c) || is_mark(c))
}

/// The marks that say what a number counts.
pub const UNITS: [char; 5] = ['%', '$', '€', '£', '¥'];

/// The number in `cell`, which may have a unit and groups of digits, if `decimal` marks its fraction.
pub fn formatted(cell: &str, decimal: char) -> Option<f64> {
    if whole_number(cell).is_some() || is_blank(cell) {
        return number(cell, false);
    }
    // Accountants put a debt in brackets.
    let debt = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let bare = debt.unwrap_or(cell).replace(UNITS, "").replace('\u{2212}', "-");
    let (whole, fraction) = bare.trim().split_once(decimal).unwrap_or((bare.trim(), ""));
    let digits = whole.trim_start_matches(['-', '+']).trim_start();
    let groups = Vec::from_iter(digits.split([',', '.', '\'', ' ', '\u{a0}', '\u{202f}']));
    let is_grouped = match groups[..] {
        // In India all groups but the last have two digits.
        [first, ref middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && [2, 3].iter().any(|&length| middle.iter().all(|group| group.len() == length))
        }
        _ => true,
    };
    let point = if fraction.is_empty() { "" } else { "." };
    let size: f64 =
        format!("{}{point}{fraction}", groups.concat()).parse().ok().filter(|_| is_grouped)?;
    Some(if debt.is_some() || whole.starts_with('-') { -size } else { size })
}

/// The whole number that `cell` writes as a float, as `3.0` or `3.00e+00` do, if no digit can have been lost.
pub fn whole_float(cell: &str) -> Option<i64> {
    let value: f64 = cell.parse().ok().filter(|_| cell.contains('.'))?;
    (value.fract() == 0.0 && value.abs() < 1e15).then_some(value as i64)
}

/// The category that `cell` names. pandas writes 3 as `3.0` beside a blank.
pub fn category(cell: &str) -> &str {
    cell.strip_suffix(".0").filter(|digits| digits.parse::<i64>().is_ok()).unwrap_or(cell)
}

/// `0.5` for `np.float64(0.5)`, which is how NumPy 2 prints a number inside a Python list.
pub fn unwrapped(item: &str) -> &str {
    item.strip_prefix("np.")
        .and_then(|rest| rest.split_once('(')?.1.strip_suffix(')'))
        .unwrap_or(item)
}

/// The numbers in `cell`, which holds a list; `None` if an item is no number.
pub fn numbers_in(cell: &str) -> Option<Vec<f64>> {
    items(cell).iter().map(|item| number(unwrapped(item), true)).collect()
}

/// What is between the brackets of a list, as JSON, Python, NumPy, torch and PostgreSQL write one.
pub fn bracketed(cell: &str) -> Option<&str> {
    let printed = ["tensor(", "array("].iter().find_map(|call| cell.strip_prefix(call));
    let cell = printed.and_then(|rest| rest.get(..=rest.rfind(']')?)).unwrap_or(cell);
    let is_tuple = |inside: &str| {
        inside.contains(", ") && inside.split(',').all(|item| item.trim().parse::<f64>().is_ok())
    };
    match cell.as_bytes() {
        [b'[', .., b']'] | [b'{', .., b'}'] => Some(&cell[1..cell.len() - 1]),
        [b'(', .., b')'] => Some(&cell[1..cell.len() - 1]).filter(|inside| is_tuple(inside)),
        _ => None,
    }
}

/// Whether `cell` holds a list.
pub fn is_list(cell: &str) -> bool {
    bracketed(cell).is_some() || cell.contains(['|', ';'])
}

/// The items of a list: `[1, 2]`, `['a' 'b']`, `a|b`, `a;b` or `a,b`; or numbers between spaces.
pub fn items(cell: &str) -> Vec<Cow<'_, str>> {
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

    #[test]
    fn a_formatted_number_is_read_only_with_marks_that_fit() {
        for (cell, as_point, as_comma) in [
            ("1,694.87", Some(1694.87), None),
            ("1.694,87 €", None, Some(1694.87)),
            ("1,200", Some(1200.0), Some(1.2)),
            ("($12,34,567)", Some(-1234567.0), None),
            ("0,500", None, Some(0.5)),
            ("\u{2212}5%", Some(-5.0), Some(-5.0)),
            ("1,2,3", None, None),
            ("$", None, None),
        ] {
            assert_eq!(
                ['.', ','].map(|decimal| formatted(cell, decimal)),
                [as_point, as_comma],
                "{cell}"
            );
        }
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
