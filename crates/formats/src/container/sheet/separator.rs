//! Guessing what separates the cells of a text table.

use super::names::is_id_name;
use super::reading::{DOUBLE_COLON, Reading, Role};
use super::spelling::{is_comment, whole_number};

/// On a tie the earlier one wins. A space, the last resort, stands for any run of spaces and tabs.
const SEPARATORS: [u8; 4] = *b"\t;,|";

/// The first rows of `text`, each of which goes on while a quote is open.
pub fn first_lines(mut text: &str) -> Vec<&str> {
    let mut rows = Vec::new();
    while rows.len() < 200 && !text.is_empty() {
        let (mut is_open, first) = (false, text.split_inclusive('\n').next().unwrap_or(text));
        let is_skipped = first.trim().is_empty() || is_comment(first.as_bytes());
        let closes = |(at, c): (usize, char)| {
            is_open ^= c == '"' && (is_open || !text[..at].ends_with(char::is_alphanumeric));
            (c == '\n' && !is_open).then_some(at + 1)
        };
        let length =
            if is_skipped { None } else { text.char_indices().take(1 << 16).find_map(closes) };
        let (row, rest) = text.split_at(length.unwrap_or(first.len()));
        rows.extend((!is_skipped).then_some(row.trim_end_matches(['\r', '\n'])));
        text = rest;
    }
    rows
}

fn has_usual_separator(line: &str) -> bool {
    line.trim().bytes().any(|byte| byte == b' ' || SEPARATORS.contains(&byte))
}

/// Whether `::` parts the cells of `lines`, and is not a piece of IPv6's addresses or C++'s names.
fn has_double_colons(lines: &[&str], role: Role) -> bool {
    let [first, _, ..] = lines else { return false };
    // The last line may be cut short.
    let mut rows = lines[1..lines.len().max(3) - 1].iter();
    let starts_with_number = |line: &&str| {
        let mut cells = line.split("::");
        cells.next().and_then(whole_number).is_some()
            && cells.next().is_some_and(|second| !second.contains('\t'))
            && (cells.next().is_some() || !line.contains([',', ';', ' ']))
    };
    let is_cut_alike = |line: &&str| line.matches("::").count() == first.matches("::").count();
    // Edges need two cells, and a list of ids has no `id` before its colons.
    let needs_cells = role == Role::Edges || first.split("::").any(is_id_name);
    first.contains("::")
        && (rows.clone().all(starts_with_number)
            || (needs_cells
                && !first.contains(SEPARATORS.map(char::from))
                && rows.all(is_cut_alike)
                && !lines.iter().all(|line| has_usual_separator(line))))
}

/// The separator that cuts most lines of `start`, and cuts the most of them alike. If the table
/// is ragged, lines of one cell say nothing.
pub fn guess(start: &[u8], reading: &Reading) -> u8 {
    let text = String::from_utf8_lossy(start);
    let mut lines = first_lines(&text);
    lines.retain(|line| !reading.is_ragged || line.contains("::") || has_usual_separator(line));
    if has_double_colons(&lines, reading.role) {
        return DOUBLE_COLON;
    }
    let merit = |separator: u8| {
        let cuts = |line: &&str| -> usize {
            line.split('"').step_by(2).map(|part| part.matches(char::from(separator)).count()).sum()
        };
        let mut counts: Vec<_> = lines.iter().map(cuts).filter(|&count| count > 0).collect();
        counts.sort_unstable();
        (
            2 * counts.len() > lines.len(),
            counts.chunk_by(usize::eq).map(<[_]>::len).max().unwrap_or(0),
        )
    };
    let best =
        SEPARATORS.into_iter().rev().max_by_key(|&separator| merit(separator)).unwrap_or(b',');
    let (is_common, alike) = merit(best);

    let starts_with_ids = |separator: &u8| {
        let is_id =
            |cell: Option<&str>| cell.is_some_and(|cell| whole_number(cell.trim()).is_some());
        let has_two = |line: &&str| {
            let mut cells = line
                .trim()
                .split(char::from(*separator))
                .filter(|cell| *separator != b' ' || !cell.is_empty());
            is_id(cells.next()) && is_id(cells.next())
        };
        lines.iter().all(has_two)
    };
    let is_numeric = |line: &&str| line.split_whitespace().all(|cell| cell.parse::<f64>().is_ok());
    let is_mixed =
        lines.iter().all(is_numeric) && lines.iter().any(|line| line.trim().contains(' '));
    // Titles and names have spaces too, so they separate only where nothing else does.
    let is_spaced = !is_common
        && 2 * lines.iter().filter(|line| line.trim().contains([' ', '\t'])).count() > lines.len();
    let is_one_column =
        alike == 0 && lines.first().is_some_and(|line| is_id_name(line) && !line.contains(' '));
    let has_bars_in_ids = |line: &&str| {
        line.split(' ').take(2).filter(|word| word.trim_matches('|').contains('|')).count() == 2
    };
    match () {
        () if is_one_column => b',',
        () if is_spaced || is_mixed || (best == b'|' && lines.iter().all(has_bars_in_ids)) => b' ',
        () if alike == 0 => b',',
        () => [best, b',', b' '].into_iter().find(starts_with_ids).unwrap_or(best),
    }
}
