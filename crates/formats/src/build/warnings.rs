//! Ids, classes and categories that can be read, but are probably not what was meant.

use std::collections::HashMap;

use nhop_graph::{LabelKind, Labels};

use super::ids::Ids;
use crate::container::sheet::Row;
use crate::container::sheet::spelling::whole_float;
use crate::encoder::Encoder;
use crate::error::excerpt;
use crate::roles::keyed::Keyed;
use crate::roles::kinds::{plain, variants};
use crate::{Import, Result};

/// Whether `id` is a long number whose last digits a spreadsheet or a float has lost.
fn is_rounded(id: &str) -> bool {
    let is_scientific = id.contains(['.', ','])
        && id.to_lowercase().contains("e+")
        && id.replace(',', ".").parse::<f64>().is_ok_and(|number| number >= 1e9);
    let has_zeros = || {
        id.len() > 16
            && id.bytes().all(|digit| digit.is_ascii_digit())
            && id.bytes().skip(if id.len() > 18 { 17 } else { 15 }).all(|digit| digit == b'0')
    };
    is_scientific || has_zeros()
}

pub fn of_ids(import: &Import, ids: &Ids) {
    let all = || (0..ids.count() as u32).map(|node| ids.text(node));
    // Most graphs have only short numbers, which need no second look.
    let unusual =
        || all().filter(|id| id.len() > 16 || !id.bytes().all(|byte| byte.is_ascii_digit()));
    if unusual().next().is_none() {
        return;
    }
    let has_twin =
        |id: &&str| whole_float(id).is_some_and(|whole| ids.find(&whole.to_string()).is_some());
    if let Some(id) = unusual().find(has_twin) {
        let whole = whole_float(id).unwrap_or_default();
        import.remark(format!("warning: `{id}` and `{whole}` are different nodes; if they are one, save the ids as integers"));
    }
    let long = || {
        unusual().filter(|id| {
            id.starts_with(|c: char| c.is_ascii_digit())
                && id.replace(',', ".").parse::<f64>().is_ok_and(|number| number >= 1e9)
        })
    };
    if let Some(id) = long().find(|id| is_rounded(id))
        && 2 * long().filter(|id| is_rounded(id)).count() > long().count()
    {
        import.remark(format!("warning: ids such as `{}` look like rounded numbers, so different nodes may have merged; save the ids as text", excerpt(id)));
    }
    if let Some(id) = unusual().find(|id| id.contains('\n') && id.contains(['\t', ',', ';'])) {
        import.remark(format!("warning: the id `{}` runs over {} lines, so a stray quote may have swallowed rows; check the file", excerpt(id), id.lines().count()));
    }
    let is_unmatched = |id: &&str| {
        ["()", "[]", "{}"].iter().any(|pair| id.contains(&pair[..1]) != id.contains(&pair[1..]))
    };
    if let Some(id) = unusual().find(is_unmatched)
        && 4 * unusual().filter(is_unmatched).count() > ids.count()
    {
        import.remark(format!("warning: ids such as `{}` have unmatched brackets, so the rows were probably cut wrongly; check --separator", excerpt(id)));
    }
}

/// Warns if the last row of a table, whose id is `id`, is called as a row of totals is.
pub fn of_last_row(import: &Import, id: &str, table: &str) {
    if ["total", "totals", "grand total", "sum"]
        .contains(&id.trim_end_matches(':').to_lowercase().as_str())
    {
        import.remark(format!("warning: the last row of the {table} holds the totals of the rows above it, and is read as a node; remove it"));
    }
}

/// What a later table has in a column of categories.
#[derive(Clone, Default)]
struct Met {
    new: usize,
    known: usize,
    /// A new value, and the known one that it is another spelling of.
    twin: Option<[String; 2]>,
}

/// Warns of each of the `columns` of a later `table` that spells its encoder's categories otherwise, or mostly has others.
pub fn of_categories(import: &Import, table: &Keyed, columns: &[(usize, &Encoder)]) -> Result<()> {
    let columns = Vec::from_iter(columns.iter().filter_map(|&(column, encoder)| {
        let Encoder::Categories { values, is_list } = encoder else { return None };
        let by_plain = HashMap::<_, _>::from_iter(values.iter().map(|value| (plain(value), value)));
        Some((column, *is_list, values, by_plain))
    }));
    if columns.is_empty() {
        return Ok(());
    }
    let look = |block: &mut Vec<Met>, row: &Row| {
        for (met, (column, is_list, values, by_plain)) in block.iter_mut().zip(&columns) {
            row.cell(*column).categories(*is_list, &mut |value| {
                let is_new = !values.contains(value);
                *(if is_new { &mut met.new } else { &mut met.known }) += 1;
                if is_new && met.twin.is_none() {
                    met.twin = by_plain.get(&plain(value)).map(|own| [value, own].map(excerpt));
                }
            });
        }
        Ok(())
    };
    let start = || vec![Met::default(); columns.len()];
    let mut all = start();
    table.scan(start, look, |blocks| {
        for block in blocks {
            for (sum, met) in all.iter_mut().zip(block) {
                sum.new += met.new;
                sum.known += met.known;
                sum.twin = sum.twin.take().or(met.twin);
            }
        }
        Ok(())
    })?;
    for (Met { new, known, twin }, (column, ..)) in all.into_iter().zip(&columns) {
        let name = excerpt(&table.sheet.names[*column]);
        match twin {
            Some([value, own]) => import.remark(format!("warning: column {name} has `{value}`, which counts as a new category, where the model knows `{own}`; spell them alike")),
            None if new > known => import.remark(format!("warning: {new} of the {} values in column {name} are categories that the model does not know; check their spelling", new + known)),
            None => {}
        }
    }
    Ok(())
}

pub fn of_classes(import: &Import, labels: &Labels) {
    if labels.kind() != LabelKind::Class {
        return;
    }
    let (names, sizes) = (labels.names(), labels.class_sizes());
    let is_among_numbers =
        names.iter().filter(|name| name.parse::<f64>().is_ok()).count() + 1 == names.len();
    let means_none = |(name, size): &(&String, &usize)| match name.to_lowercase().as_str() {
        "-1" => names.len() > 2 && sizes.iter().all(|other| other <= size),
        "unknown" | "unlabeled" | "unlabelled" | "missing" | "?" => true,
        "none" | "-" | "nan" | "na" | "null" => is_among_numbers,
        _ => false,
    };
    if let Some((name, size)) = names.iter().zip(&sizes).find(means_none) {
        import.remark(format!("warning: `{name}` is read as a class, of {size} members; if it means that there is no label, pass --missing-label={name}"));
    }
    if let Some([first, second]) = variants(names) {
        import.remark(format!("warning: `{first}` and `{second}` are two classes that differ only in case, blanks or Unicode form; spell them alike"));
    }
}
