//! Finding the column of ids in a table with a row for each node.

use super::{IsKnown, counts_rows, distinct, has_fractions};
use crate::container::sheet::names::{self, is_counter_name, is_id_name, is_index_name};
use crate::container::sheet::spelling::whole_number;
use crate::container::sheet::{Role, Sheet};
use crate::{FormatError, Result};

/// Only so many columns are compared with the ids that other files name.
const COMPARED: usize = 64;

/// The column of ids of the nodes of `node_type`; `None` if the rows have none, and go by their position. The columns
/// that `is_taken` are known to be something else.
pub fn find(
    sheet: &Sheet,
    role: Role,
    node_type: &str,
    is_known: IsKnown,
    is_taken: impl Fn(usize) -> bool,
) -> Result<Option<usize>> {
    let (names, rows) = (&sheet.names, sheet.sample.len());
    if sheet.has_header() && is_id_name(&names[0]) {
        return Ok(Some(0));
    }
    let is_unique = |at: usize| distinct(sheet, at).len() == rows && !has_fractions(sheet, at);
    let matches =
        |at: usize| distinct(sheet, at).iter().filter(|id| !is_taken(at) && is_known(id)).count();
    let is_whole = |at: usize| sheet.sampled(at).all(|cell| whole_number(cell).is_some());
    let is_index = sheet.has_header()
        && names.len() > 1
        && (is_index_name(&names[0]) || (is_counter_name(&names[0]) && counts_rows(sheet, 0)));
    let is_named = |&at: &usize| {
        let is_of_type = names::has_word(&names[at], &["id"])
            && names::thing(&names[at]) == names::thing(node_type);
        sheet.has_header() && (is_id_name(&names[at]) || is_of_type) && (is_index || is_unique(at))
    };
    let usual = match (0..names.len()).find(is_named) {
        Some(named) if !is_index && is_unique(0) && matches(0) > matches(named) => 0,
        Some(named) => named,
        None if is_index && is_index_name(&names[0]) && is_whole(0) && is_unique(1) => {
            let are_same = || sheet.sampled(0).eq(sheet.sampled(1));
            match matches(0).cmp(&matches(1)) {
                std::cmp::Ordering::Greater => 0,
                std::cmp::Ordering::Equal if is_whole(1) && !are_same() => {
                    let problem = format!(
                        "the ids could be in the unnamed first column or in `{}`",
                        sheet.name(1)
                    );
                    return Err(FormatError::table(sheet.path(), problem, "pass --id 1 or --id 2"));
                }
                _ => 1,
            }
        }
        None => (0..names.len()).find(|&at| !is_taken(at)).unwrap_or(0),
    };
    if is_taken(usual) {
        return Ok(None);
    }
    if names.len() == 1 {
        return Ok((role != Role::Labels && !has_fractions(sheet, 0)).then_some(0));
    }
    let least = (2 * matches(usual) + 1).max(rows.div_ceil(4));
    if least <= rows
        && let Some(other) =
            (0..names.len().min(COMPARED)).find(|&at| is_unique(at) && matches(at) >= least)
    {
        return Ok(Some(other));
    }
    let is_flag = || {
        role != Role::Labels
            && rows > 3
            && distinct(sheet, 0).iter().all(|value| ["0", "1"].contains(&&**value))
    };
    let is_measure =
        has_fractions(sheet, 0) && !sheet.sampled(0).any(|id| id.contains('.') && is_known(id));
    Ok((usual > 0 || !(is_measure || is_flag())).then_some(usual))
}
